"""Mistakes that the user can mend."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """Its message names the file, column or value, and the remedy. The command line exits 2 on it."""


def unknown(what: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a name that is not among `known`, with the nearest one or two offered."""
    names = {str(option).lower(): str(option) for option in known}
    typed = str(name).lower()
    nearest = difflib.get_close_matches(typed, names, n=2, cutoff=0.8) or difflib.get_close_matches(typed, names, n=1)
    if nearest:
        offered = " or ".join(repr(names[one]) for one in nearest)
        return UserError(f"There is no {what} {name!r}. Did you mean {offered}?")
    if not names:
        return UserError(f"There is no {what} {name!r}.")
    return UserError(f"There is no {what} {name!r}. Choose from: {listing(names.values())}.")


def listing(names: Iterable[object], most: int = 30) -> str:
    """Names for a message, cut short when there are many."""
    spelt = [str(name) for name in names]
    rest = f" and {len(spelt) - most} more" if len(spelt) > most else ""
    return ", ".join(spelt[:most]) + rest
