"""Telling the user's code from libraries, loading it afresh, and naming the line at which it failed."""

import importlib
import site
import sys
import sysconfig
import traceback
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.machinery import NamespaceLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from oofstack.competition.errors import UserError

LAZY_IMPORT: Any = getattr(types, "LazyImportType", ())
"""What `lazy import` binds until its first use, from Python 3.15."""


@cache
def _library_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return tuple(str(Path(folder)) for folder in folders)


def is_user_module(name: str | None, filename: str | None) -> bool:
    """Whether this module is the user's: neither Python's, nor an installed library's, nor ours."""
    if name == "__main__":
        return True
    if filename is None or not filename.endswith(".py") or (name or "").partition(".")[0] == "oofstack":
        return False
    installed = "site-packages" in filename or "dist-packages" in filename or filename.startswith(_library_folders())
    return not installed and Path(filename).is_absolute()


def user_modules() -> dict[str, Path]:
    """The file of each module of the user's that has been imported. A plain folder gets the `__init__.py` it lacks."""
    found = {}
    for name, module in list(sys.modules.items()):
        if isinstance(module, ModuleType) and name not in ("__main__", "__mp_main__"):
            namespace = object.__getattribute__(module, "__dict__")  # a lazy module would load on any other access
            file = namespace.get("__file__")
            if file is None and isinstance(namespace.get("__loader__"), NamespaceLoader):
                with suppress(KeyError):  # its parent is gone
                    file = next((str(Path(folder, "__init__.py")) for folder in namespace["__path__"]), None)
            if is_user_module(name, file):
                found[name] = Path(file)
    return found


def look_up(namespace: dict[str, Any], name: str) -> Any:
    """A module's global, as a function would find it: with its lazy import carried out."""
    if isinstance(namespace[name], LAZY_IMPORT):
        try:
            namespace[name] = namespace[name].resolve()
        except Exception as error:
            raise UserError(f"The lazy import of {name!r} fails: {describe_failure(error)}") from error
    return namespace[name]


def forget_modules(outdated: Callable[[Path], bool] = lambda path: True) -> None:
    """Make the next import of the user's modules, or of those whose files are `outdated`, read them again."""
    for name, path in user_modules().items():
        if outdated(path):
            del sys.modules[name]
    importlib.invalidate_caches()


@contextmanager
def files_opened() -> Iterator[set[Path]]:
    """Collects the files that Python opens meanwhile, libraries' own aside."""
    _listen_for_opens()
    opened: set[Path] = set()
    _collecting.append(opened)
    try:
        yield opened
    finally:
        _collecting.pop()


_collecting: list[set[Path]] = []


@cache
def _listen_for_opens() -> None:
    """Once, since such a hook can never be removed."""

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if _collecting and event == "open" and isinstance(arguments[0], str | Path) and "r" in (arguments[1] or ""):
            path = Path(arguments[0]).absolute()
            if not str(path).startswith((*_library_folders(), "/proc/", "/sys/", "/dev/")) and path.suffix != ".pyc":
                _collecting[-1].add(path)

    sys.addaudithook(note)


def describe_failure(error: BaseException) -> str:
    """The error, and the last line of the user's own code on the way to it."""
    if isinstance(error, SyntaxError):
        return f"SyntaxError: {error.msg}\n  at {error.filename}, line {error.lineno}: {(error.text or '').strip()}"
    place = ""
    frames = zip(traceback.walk_tb(error.__traceback__), traceback.extract_tb(error.__traceback__), strict=True)
    for (frame, _), entry in frames:
        module = frame.f_globals.get("__name__")
        if is_user_module(module, entry.filename):
            place = f"\n  at {entry.filename}, line {entry.lineno}" + (f": {entry.line}" if entry.line else "")
    return f"{type(error).__name__}: {error}{place}"
