"""Sending the user's code to a worker as it was when it was fingerprinted, whatever has happened to its files since."""

import importlib
import io
import marshal
import sys
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from oofstack.competition import bytecode
from oofstack.competition.fingerprint import defined_names
from oofstack.competition.usercode import LAZY_IMPORT, user_modules


class Shipper:
    def __init__(self) -> None:
        self.sources: dict[str, tuple[str, bytes]] = {}
        """Each module's path and text, for what a function imports only when it is called."""
        self._modules_seen = 0

    def note_modules(self) -> None:
        """Call it after fingerprinting, which imports those modules."""
        if len(sys.modules) != self._modules_seen:
            self._modules_seen = len(sys.modules)
            for name, path in user_modules().items():
                if name not in self.sources:
                    self.sources[name] = str(path), path.read_bytes() if path.is_file() else b""

    def dumps(self, value: object) -> bytes:
        """With the user's functions, classes and modules by value."""
        modules = [sys.modules[name] for name in self.sources if getattr(sys.modules.get(name), "__name__", "") == name]
        content = io.BytesIO()
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            _Pickler(content).dump(value)
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)
        return content.getvalue()


@dataclass
class _Imported:
    """Unpickling it imports the module."""

    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (self.name,)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, CodeType):  # cloudpickle drops the file's name, which a failure needs to name its line
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, LAZY_IMPORT):  # fingerprinting has carried out all that the code can reach
            return bool, ()
        reduced = super().reducer_override(value)
        if isinstance(value, FunctionType) and reduced is not NotImplemented:
            reduced[2][1]["__globals__"] |= _named_in_strings(value)
        return reduced


def _named_in_strings(function: FunctionType) -> dict[str, Any]:
    """The globals that cloudpickle cannot see a function use: `rows.eval("x > @CUT")`, or `globals()[name]`."""
    namespace, references = function.__globals__, list(bytecode.references(function.__code__))
    names = [reference.name for reference in references if not reference.local]
    if {"globals", "eval", "exec"}.intersection(names):
        names = defined_names(namespace)
    found = {name: namespace[name] for name in names if name in namespace}
    if any(reference.attributes[:1] == ("modules",) for reference in references) and "__file__" in namespace:
        found["__own_module__"] = _Imported(namespace["__name__"])  # for `sys.modules[__name__]`
    return found
