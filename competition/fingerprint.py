"""A digest of any value, which follows the user's code as far as it reaches.

Recomputing is safe and a stale result is not, so whatever is in doubt counts: a whole module where a reference cannot
be followed, and a digest that never repeats where a value cannot be read.
"""

import copyreg
import io
import re
import sys
import threading
import uuid
import weakref
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import util
from itertools import count
from pathlib import Path, PurePath
from types import CellType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from oofstack.competition import bytecode
from oofstack.competition.hashing import digest
from oofstack.competition.steps import library_version
from oofstack.competition.usercode import LAZY_IMPORT, is_user_module, look_up

MAX_FUNCTIONS = 3_000
"""A walk that meets more has strayed into a large library that was installed as if it were the user's code."""

libraries_met: set[str] = set()
"""The top-level modules whose versions have gone into fingerprints, and so must be the same wherever steps run."""

_PLAIN = {type(None), bool, int, float, complex, bytes}
_STATELESS = (type(threading.Lock()), type(threading.RLock()), threading.local)
_HEAP_TYPE = 1 << 9
"""The flag of classes that are made while a program runs, as all of the user's are."""
_CLASS_BOOKKEEPING = re.compile(
    r"__(module|doc|dict|weakref|firstlineno|slotnames|annotations|annotate_func|annotations_cache)__|_abc_impl"
)
_MODULE_BOOKKEEPING = re.compile(r"__(?!getattr__)\w+__|_+|_i*\d*|_[iod]h|In|Out|exit|quit|get_ipython")
"""What Python and notebooks put in a module's namespace."""


def fingerprint(value: object) -> str:
    """The same in every process and wherever the user's files lie, and different after any edit that may matter."""
    try:
        return _Walk().visit(value)
    except RecursionError:
        return uuid.uuid4().hex


@dataclass
class _Walk:
    seen: dict[int, tuple[int, object]] = field(default_factory=dict)
    """By id, the order of arrival and the object, which is held so that its id is not used again."""
    open: list[int] = field(default_factory=list)
    """The containers being read. Unlike other objects, they count by content however often they appear."""
    folders: list[str] = field(default_factory=list)
    """Where the user's modules lie. Paths under them count as relative."""
    functions: Iterator[int] = field(default_factory=count)

    def visit(self, value: Any) -> str:
        kind = type(value)
        if kind in _PLAIN:
            return digest(repr(value))
        if kind is str or isinstance(value, PurePath):
            return digest(kind.__name__, *self._relative(str(value)))
        if kind in (np.ndarray, np.memmap) or isinstance(value, np.generic):
            return self._array(np.asarray(value))
        if kind in (list, tuple, dict, MappingProxyType, set, frozenset):
            return self._container(value)
        if name := _library_name(value):
            return digest(name)
        if id(value) in self.seen:
            return digest("seen", str(self.seen[id(value)][0]))
        self.seen[id(value)] = len(self.seen), value
        return digest("object", *map(self.visit, self._parts(value)))

    def _relative(self, text: str) -> tuple[str, ...]:
        for number, folder in enumerate(self.folders):
            if text.startswith(folder) and text[len(folder) :][:1] in ("", "/", "\\"):
                return str(number), text[len(folder) :]
        return (text,)

    def _array(self, values: Any) -> str:
        layout = f"{values.dtype} {values.shape}"
        if values.dtype.names:  # field by field, since the bytes between fields are arbitrary
            return digest(layout, *(self._array(values[name]) for name in values.dtype.names))
        if values.dtype.hasobject:
            return digest(layout, self.visit(values.ravel().tolist()))
        return digest(layout, values.tobytes())

    def _container(self, value: Any) -> str:
        if id(value) in self.open:
            return digest("cycle", str(self.open.index(id(value))))
        self.open.append(id(value))
        if isinstance(value, set | frozenset):
            # Each member starts from the same point, so that the order of meeting them leaves no trace.
            pieces = sorted(self._apart(member) for member in value)
        else:
            members = [part for pair in value.items() for part in pair] if isinstance(value, Mapping) else value
            if set(map(type, members)) <= (_PLAIN if self.folders else {*_PLAIN, str}):
                pieces = [repr(members)]
            else:
                pieces = [self.visit(member) for member in members]
        self.open.pop()
        return digest(type(value).__name__, *pieces)

    def _apart(self, member: object) -> str:
        plain = type(member) in _PLAIN or type(member) is str
        return (self if plain else replace(self, seen=dict(self.seen), folders=list(self.folders))).visit(member)

    def _parts(self, value: Any) -> list[Any]:
        """All that the object's behaviour depends on."""
        match value:
            case FunctionType():
                return list(self._function(value))
            case type():
                members = [pair for pair in sorted(vars(value).items()) if not _CLASS_BOOKKEEPING.fullmatch(pair[0])]
                self._note_folder(getattr(sys.modules.get(value.__module__), "__dict__", {}))
                return ["class", value.__name__, type(value), value.__bases__, members]
            case ModuleType():
                return ["module", self._namespace(vars(value))]
            case CodeType():
                return ["code", bytecode.listing(value)]
            case CellType():
                return ["cell", *_contents(value)]
            case MethodType():
                return ["method", value.__func__, value.__self__]
            case staticmethod() | classmethod():
                return [type(value), value.__func__]
            case property():
                return [type(value), value.fget, value.fset, value.fdel]
            case weakref.ref():
                return ["reference", value()]
            case pd.DataFrame():
                return [type(value), value.columns, value.index, [column.array for _, column in value.items()]]
            case pd.Series():
                return [type(value), value.name, value.index, value.array]
            case pd.Index():
                return ["index", list(value.names), str(value.dtype), value.to_numpy()]
            case pd.Categorical():
                return ["categorical", value.categories, value.codes, value.ordered]
            case pd.api.extensions.ExtensionArray():
                exact = isinstance(value, pd.arrays.NumpyExtensionArray) or value.dtype.kind in "mM"
                return ["values", str(value.dtype), np.asarray(value, dtype=None if exact else object)]
        return _state(value)

    def _function(self, function: FunctionType) -> Iterator[Any]:
        if next(self.functions) > MAX_FUNCTIONS:
            raise RecursionError
        namespace, code = function.__globals__, function.__code__
        borrowed = _is_library(namespace.get("__name__")) and vars(sys.modules[namespace["__name__"]]) is namespace
        if not borrowed:
            self._note_folder(namespace)
        yield from (function.__name__, code, function.__defaults__, function.__kwdefaults__, vars(function))
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if borrowed:  # a wrapper or a lambda of a library's, which may well hold a function of the user's
            yield from (_version(namespace["__name__"]), cells)
            return
        enclosed = [(name, value) for name, cell in cells.items() for value in _contents(cell)]
        yield [(name, value) for name, value in enclosed if not _is_users(value)]
        bound: list[tuple[str, Any]] = [(name, value) for name, value in enclosed if _is_users(value)]
        for statement in bytecode.imports(code):
            bound.append((statement.bound_to, _imported(statement, namespace)))
        references = dict.fromkeys(bytecode.references(code))
        read = {reference.name for reference in references}
        yield [value for name, value in bound if name not in read]  # imported for what importing it does
        for reference in references:
            starts = [value for name, value in bound if name == reference.name]
            if not reference.local and reference.name in namespace:
                starts.append(look_up(namespace, reference.name))
            yield from ((reference.name, _follow(start, reference.attributes)) for start in starts)
            words = {reference.name, *reference.attributes}
            any_module = bool(words & {"import_module", "__import__"}) or words >= {"sys", "modules"}
            if any_module:
                yield _sources(_folder(namespace) or Path.cwd())
            if any_module or (not reference.local and reference.name in ("globals", "eval", "exec")):
                yield self._namespace(namespace)

    def _namespace(self, namespace: dict[str, Any]) -> list[tuple[str, Any]]:
        self._note_folder(namespace)
        return [(name, look_up(namespace, name)) for name in defined_names(namespace)]

    def _note_folder(self, namespace: Mapping[str, Any]) -> None:
        folder = _folder(namespace)
        if folder and str(folder) not in self.folders:
            self.folders.append(str(folder))


def defined_names(namespace: Mapping[str, Any]) -> list[str]:
    return [name for name in sorted(namespace) if not _MODULE_BOOKKEEPING.fullmatch(name)]


def _folder(namespace: Mapping[str, Any]) -> Path | None:
    """The folder from which a module of the user's was imported."""
    file = namespace.get("__file__")
    if not file or not is_user_module(namespace.get("__name__"), file):
        return None
    package = namespace.get("__package__")
    parents = Path(file).absolute().parents
    return parents[min(package.count(".") + 1 if package else 0, len(parents) - 1)]


def _sources(folder: Path) -> list[tuple[str, str]]:
    """Every module that an import by a computed name could find in the folder."""
    packages = [marker.parent for marker in folder.glob("*/__init__.py")]
    files = [*folder.glob("*.py"), *(file for package in packages for file in package.rglob("*.py"))]
    return [(file.relative_to(folder).as_posix(), digest(file.read_bytes())) for file in sorted(files)]


def _contents(cell: CellType) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:  # not assigned yet
        return []


def _is_users(module: object) -> bool:
    """Whether this is a module of the user's. A folder without `__init__.py`, or a module made by hand, has no file."""
    if not isinstance(module, ModuleType):
        return False
    namespace = vars(module)
    name = namespace.get("__name__", "")
    if places := [namespace["__file__"]] if namespace.get("__file__") else _package_files(namespace.get("__path__")):
        return any(is_user_module(name, place) for place in places)
    top = name.partition(".")[0]
    if top != name and top in sys.modules:
        return _is_users(sys.modules[top])
    return (top not in sys.stdlib_module_names and namespace.get("__spec__") is None) or name == "__main__"


def _package_files(folders: Any) -> list[str]:
    return [str(Path(folder) / "__init__.py") for folder in folders or ()]


def _is_library(name: object) -> bool:
    return isinstance(name, str) and name in sys.modules and not _is_users(sys.modules[name])


def _version(module: str, *, loaded: bool = True) -> str:
    """Our own code has none here, since steps hash its source."""
    top = module.partition(".")[0]
    if top == "oofstack":
        return ""
    if top in sys.stdlib_module_names:
        return str(sys.version_info[:2])
    libraries_met.add(top)
    stated = getattr(sys.modules.get(top), "__version__", None) if loaded else None
    return stated if isinstance(stated, str) else library_version(top)


def _library_name(value: Any) -> str | None:
    """The name and version of a module, class or function that is Python's, a library's or ours."""
    if isinstance(value, ModuleType):
        return None if _is_users(value) else f"{value.__name__} {_version(value.__name__)}"
    module, name = (getattr(value, part, None) if callable(value) else None for part in ("__module__", "__qualname__"))
    if not isinstance(module, str) or not isinstance(name, str):
        return None
    found = sys.modules.get(module)
    for attribute in name.split("."):
        found = getattr(found, attribute, None)
    compiled = isinstance(value, type) and not value.__flags__ & _HEAP_TYPE
    return f"{module}:{name} {_version(module)}" if compiled or (found is value and _is_library(module)) else None


def _follow(value: Any, attributes: tuple[str, ...]) -> Any:
    """Step through the user's modules. If the steps end on one, all of it counts."""
    _load_submodules(value, attributes)
    for attribute in attributes:
        if not _is_users(value) or attribute not in vars(value):
            break
        value = look_up(vars(value), attribute)
    return value


def _load_submodules(value: Any, attributes: tuple[str, ...]) -> None:
    """After `lazy import a.b`, only asking `a` for `b` loads it. A step that fails to will say so."""
    if LAZY_IMPORT:
        with suppress(Exception):
            for attribute in attributes:
                value = getattr(value, attribute) if isinstance(value, ModuleType) else None


def _imported(statement: bytecode.Import, namespace: dict[str, Any]) -> Any:
    """What an import inside a function will give. A library is not loaded for this: its version stands for it."""
    top = statement.module.partition(".")[0]
    try:
        if not statement.level and not _is_users(sys.modules.get(top)):
            spec = None if top in sys.modules else util.find_spec(top)
            places = [spec.origin] if spec and spec.origin else _package_files(spec and spec.submodule_search_locations)
            if not any(is_user_module(top, place) for place in places):
                return _version(top, loaded=False)
        module = __import__(statement.module, namespace, None, statement.names or (), statement.level)
    except Exception as error:  # the step will meet it too, and report it with the user's line
        return type(error)
    return _follow(module, statement.attributes)


def _state(value: Any) -> list[Any]:
    """What pickle would keep of an object."""
    kind = type(value)
    if isinstance(value, _STATELESS):
        return [kind]
    try:
        reduced = copyreg.dispatch_table[kind](value) if kind in copyreg.dispatch_table else value.__reduce_ex__(4)
    except Exception:  # any object may refuse, in its own way
        if isinstance(value, io.IOBase) and value.writable() and not value.readable():
            return [kind]
        return [kind, uuid.uuid4().hex]
    if isinstance(reduced, str):
        return [kind, reduced, getattr(value, "__wrapped__", None)]
    maker, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
    if isinstance(value, set | frozenset):
        arguments = (set(value),)
    if isinstance(state, dict):
        # What an object works out on demand is no part of what it is, and a wrapper's copied docstring is not either.
        derived = {name for name in state if isinstance(getattr(kind, str(name), None), cached_property)}
        state = {name: item for name, item in state.items() if name not in {"__doc__", "__module__", *derived}}
    return [kind, maker, arguments, state, list(items or ()), list(pairs or ())]
