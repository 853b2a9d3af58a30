"""What a rank says when it cannot go on."""

import re

from runkit import UserError, known_cause, one_line

_LOST_PEER = re.compile(
    r"Connection (?:closed|reset) by (?:remote )?peer|remote process exited|gloo.*Broken pipe"
)


class LostRank(UserError):
    """Another rank has ended, and the cause is that rank's to tell."""


def explained(error: BaseException) -> UserError | OSError | None:
    """`error` as one line that can be pickled. None for a fault of the program, which keeps its traceback."""
    if isinstance(error, UserError | OSError):
        return error
    if cause := known_cause(error):
        return UserError(cause)
    if lost := _LOST_PEER.search(str(error)):
        return LostRank(f"another rank has ended ({one_line(lost[0])}); see its error, or the free memory")
    return None
