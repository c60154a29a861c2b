"""Where decorators put the user's blocks, metrics, models and hooks."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, TypeAlias

from oofstack.competition.errors import UserError

Kind: TypeAlias = Literal["block", "prepare", "metric", "model", "postprocess"]
Extensions: TypeAlias = defaultdict[Kind, dict[str, Any]]
"""What the user has defined, by kind and then by name."""

_scopes: list[Extensions] = [defaultdict(dict)]
_declared: list[set[tuple[Kind, str]]] = []


def register(kind: Kind, name: str, value: object) -> None:
    """A later definition replaces an earlier one of its name, as when a notebook's cell is run again."""
    for declared in _declared[-1:]:
        if (kind, name) in declared:
            raise UserError(f"The {kind} {name!r} is declared twice. Remove one, or give it another name.")
        declared.add((kind, name))
    _scopes[-1][kind][name] = value


@contextmanager
def each_once() -> Iterator[None]:
    """For a file, where a second definition of a name is a slip that would silently lose the first."""
    _declared.append(set())
    try:
        yield
    finally:
        _declared.pop()


@contextmanager
def scope(*, inherit: bool = True) -> Iterator[Extensions]:
    """All that is defined so far, and all that gets defined inside, which then stays out of later scopes.

    One workspace's `blocks.py` thus never reaches another workspace in the same process.
    """
    inner: Extensions = defaultdict(dict, {kind: dict(named) for kind, named in _scopes[-1].items() if inherit})
    _scopes.append(inner)
    try:
        yield inner
    finally:
        _scopes.pop()


def defined_in_process() -> bool:
    """Outside a workspace's own scope: whether a script or a notebook has defined anything."""
    return any(_scopes[-1].values())
