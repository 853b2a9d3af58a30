"""The document that a typed name means."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath

from runkit.errors import Dropped, UserError


def loose_name(name: str) -> str:
    """The same for names that differ in case, in the form of accents or slashes, or by `.pdf`."""
    return unicodedata.normalize("NFC", name).casefold().replace("\\", "/").removesuffix(".pdf")


class DocumentNames:
    """Matches typed names with the `known` ones, loosely, and with more or fewer of their folders."""

    def __init__(self, known: Iterable[str]) -> None:
        self._found = {name: name for name in known}
        self._by_file: dict[str, list[str]] = defaultdict(list)
        for name in self._found:
            self._by_file[loose_name(name).rpartition("/")[2]].append(name)
        self._longest: dict[str, str] = {}

    def find(self, named: str) -> str:
        """The known name, or `named` if there is none. Raises `Dropped` if there are several."""
        if named not in self._found:
            self._found[named] = self._match(named)
        return self._found[named]

    def _match(self, named: str) -> str:
        loose = f"/{loose_name(named)}"
        alike = {name: f"/{loose_name(name)}" for name in self._by_file[loose.rpartition("/")[2]]}
        matches = [name for name, each in alike.items() if each.endswith(loose) or loose.endswith(each)]
        matches = [name for name in matches if alike[name] == loose] or matches
        if len(matches) > 1:
            raise Dropped("unclear document", f"'{named}' could be {matches[0]} or {matches[1]}; name one")
        found = matches[0] if matches else named
        short, long = sorted((self._longest.get(found, named), named), key=lambda name: len(_parts(name)))
        if _parts(long)[-len(_parts(short)) :] != _parts(short):
            # Dropping this row would leave the earlier ones with what may be the wrong document.
            raise UserError(
                f"'{short}' and '{long}' would both be {found}; "
                "give the folder that holds both, or write one name for it"
            )
        self._longest[found] = long
        return found


def _parts(name: str) -> tuple[str, ...]:
    return PurePosixPath(loose_name(name)).parts
