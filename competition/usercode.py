"""Telling the user's code from libraries, loading it afresh, and naming the line at which it failed."""

import importlib
import site
import sys
import sysconfig
import traceback
from functools import cache
from pathlib import Path
from types import ModuleType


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


def user_modules() -> dict[str, ModuleType]:
    """The user's modules that have been imported, by name."""
    return {
        name: module
        for name, module in list(sys.modules.items())
        if isinstance(module, ModuleType)
        and name not in ("__main__", "__mp_main__")
        and is_user_module(name, object.__getattribute__(module, "__dict__").get("__file__"))
    }


def forget_modules(folder: Path | None = None) -> None:
    """Make the next import of the user's modules (those under `folder`, if given) read their files again."""
    for name, module in user_modules().items():
        if folder is None or Path(module.__file__ or "").is_relative_to(folder):
            del sys.modules[name]
    importlib.invalidate_caches()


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
