"""What was typed on the command line, checked before a library trips over it."""

import itertools
import os
from collections.abc import Iterable, Sequence

import click

from runkit.errors import UserError


def check_typed(words: Sequence[str], commands: Iterable[click.Command]) -> None:
    """Refuse text with bytes that are not UTF-8. A file's name may hold them."""
    takes_path = {
        name
        for command in commands
        for parameter in command.params
        if isinstance(parameter.type, click.Path)
        for name in parameter.opts
    }
    for before, word in itertools.pairwise(["", *words]):
        try:
            word.encode()
        except UnicodeEncodeError as error:
            if takes_path.isdisjoint([before, word.partition("=")[0]]) and not os.path.lexists(word):
                shown = word.encode(errors="replace").decode()
                raise UserError(
                    f"'{shown:.80}' is not UTF-8 text at character {error.start + 1}; "
                    "set the terminal or the script to UTF-8"
                ) from error
