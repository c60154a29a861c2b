"""What compiled code does and which names it reads, whatever its comments, docstrings, layout and position.

Bytecode is read rather than source, since it is what will run: a notebook has no file, and a file may have changed.
"""

import dis
import inspect
import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from types import CodeType
from typing import Any, NamedTuple

_PADDING = {"NOP", "EXTENDED_ARG", "RESUME", "PRECALL", "NOT_TAKEN"}
_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_CALLING_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE
_FUSED = re.compile(r"((?:LOAD|STORE)_FAST)_((?:LOAD|STORE)_FAST)")
_READS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FAST", "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT")


class Operation(NamedTuple):
    name: str
    argument: Any
    """For a jump, the position of the operation that it leads to."""
    handler: tuple[int, int] | None = None
    """The position that an exception leads to, and the depth of the stack there."""


@dataclass(frozen=True)
class Reference:
    """A name that is read, with the attributes taken from it at once: `helpers.text.clean`."""

    name: str
    attributes: tuple[str, ...]
    local: bool


@dataclass(frozen=True)
class Import:
    """An import inside a function: `__import__`'s arguments, and the attributes that lead to the name bound."""

    module: str
    names: tuple[str, ...] | None
    level: int
    attributes: tuple[str, ...]
    bound_to: str


def listing(code: CodeType) -> str:
    """The code as text, with the code that is nested in it."""
    arguments = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags & _CALLING_FLAGS
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    lines = [f"{name} {_spell(argument)} {handler}" for name, argument, handler in _operations(code)]
    return "\n".join([repr((arguments, names)), *lines, "end"])


def references(code: CodeType) -> Iterator[Reference]:
    for operations in _nested(code):
        for position, (name, argument, _) in enumerate(operations):
            if name.startswith(_READS):
                taken = takewhile(lambda later: later.name in ("LOAD_ATTR", "LOAD_METHOD"), operations[position + 1 :])
                local = "FAST" in name or "DEREF" in name
                yield Reference(argument, tuple(later.argument for later in taken), local)
            elif name == "LOAD_CONST" and isinstance(argument, str):
                # pandas' `query` and `eval` read the caller's variables from a string.
                for variable in re.findall(r"@(\w+)", argument):
                    yield Reference(variable, (), local=False)


def imports(code: CodeType) -> Iterator[Import]:
    for operations in _nested(code):
        module, names, level = "", None, 0
        attributes: tuple[str, ...] = ()
        for position, (name, argument, _) in enumerate(operations):
            if name == "IMPORT_NAME":
                module, attributes = argument, ()
                level, names = (earlier.argument for earlier in operations[position - 2 : position])
            elif name == "IMPORT_FROM":
                attributes = (argument,) if names else (*attributes, argument)
            elif name.startswith("STORE_") and operations[position - 1].name in ("IMPORT_NAME", "IMPORT_FROM"):
                yield Import(module, names, level, attributes, argument)


def _nested(code: CodeType) -> Iterator[list[Operation]]:
    yield _operations(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _spell(constant: object) -> str:
    if isinstance(constant, CodeType):
        return listing(constant)
    if isinstance(constant, frozenset):
        return "{" + ", ".join(sorted(map(_spell, constant))) + "}"
    if isinstance(constant, tuple):
        return "(" + ", ".join(map(_spell, constant)) + ")"
    return repr(constant)


def _operations(code: CodeType) -> list[Operation]:
    """The instructions, without the traces that line breaks and docstrings leave in them."""
    bytecode = dis.Bytecode(code)
    kept: list[tuple[dis.Instruction, str, Any]] = []
    for instruction in bytecode:
        name = re.sub("_FORWARD|_BACKWARD|_BORROW", "", instruction.opname)
        argument = code.co_consts[instruction.arg or 0] if instruction.opcode in dis.hasconst else instruction.argval
        if fused := _FUSED.fullmatch(name):  # Python 3.13 joins two instructions if they share a line
            kept += [(instruction, half, variable) for half, variable in zip(fused.groups(), argument, strict=True)]
        elif name == "STORE_NAME" and argument in ("__doc__", "__firstlineno__") and kept[-1][1] != "LOAD_NAME":
            kept.pop()
        elif name not in _PADDING:
            kept.append((instruction, name, argument))
    offsets = [instruction.offset for instruction, _, _ in kept]

    def destination(offset: int) -> int:
        """The compiler shortens a jump to a jump only within one line."""
        position, visited = bisect_left(offsets, offset), set()
        while kept[position][1] == "JUMP" and position not in visited:
            visited.add(position)
            position = bisect_left(offsets, kept[position][2])
        return position

    handlers = {
        offset: (destination(entry.target), entry.depth)
        for entry in bytecode.exception_entries  # type: ignore[attr-defined]
        for offset in range(entry.start, entry.end)
    }
    return [
        Operation(name, destination(argument) if source.opcode in _JUMPS else argument, handlers.get(source.offset))
        for source, name, argument in kept
    ]
