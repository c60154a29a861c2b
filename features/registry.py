"""The blocks of one workspace, by name: ours, the user's, and those that competition.toml sets up."""

import ast
import importlib
import pkgutil
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from oofstack.competition.errors import UserError, unknown
from oofstack.features import builtin
from oofstack.features.block import BUILT_IN, Block


@cache
def built_in_blocks() -> dict[str, Block]:
    for module in pkgutil.iter_modules(builtin.__path__):
        importlib.import_module(f"{builtin.__name__}.{module.name}")
    importlib.import_module("oofstack.features.search")
    importlib.import_module("oofstack.features.selection")
    return BUILT_IN


def built_in_block(name: str) -> Block:
    if name not in built_in_blocks():
        raise unknown("built-in block", name, built_in_blocks())
    return built_in_blocks()[name]


class Registry:
    """`own` are the user's declared blocks. Each of `entries` sets options of the block that it is named after, or of
    a copy of the one that its `use` names."""

    def __init__(self, own: Mapping[str, Block] = {}, entries: Mapping[str, Mapping[str, Any]] = {}) -> None:
        self._blocks = {**built_in_blocks(), **own}
        self._own = list(own)
        for name in own:
            if name in built_in_blocks():
                # A user's block may be called "ratios" or "dates". Ours that build on the built-in one still get it.
                self._blocks[f"built-in {name}"] = built_in_blocks()[name].configure(name=f"built-in {name}")
        for name, ours in built_in_blocks().items():
            if name not in own:
                self._blocks[name] = ours.configure(needs=[self.ours(need) for need in ours.needs])
        for name, entry in entries.items():
            self.add(name, entry)

    def add(self, name: str, entry: Mapping[str, Any]) -> None:
        options = dict(entry)
        self._blocks[name] = self[options.pop("use", name)].configure(**options, name=name)
        if name not in self._own:
            self._own.append(name)

    def ours(self, name: str) -> str:
        """The name under which a built-in block is found, should a block of the user's have taken its own."""
        return f"built-in {name}" if f"built-in {name.partition('(')[0]}" in self._blocks else name

    def __contains__(self, name: str) -> bool:
        return name in self._blocks

    def __getitem__(self, name: str) -> Block:
        """A block by its name, which may carry parameters: `pca(components=3)`."""
        if name not in self._blocks and name.endswith(")"):
            base, _, arguments = name.partition("(")
            self._blocks[name] = self[base].configure(**_keywords(name, arguments), name=name)
        if name not in self._blocks:
            raise unknown("block", name, self._blocks)
        return self._blocks[name]

    @property
    def names(self) -> list[str]:
        return list(self._blocks)

    @property
    def own(self) -> list[str]:
        """The user's blocks that default members take."""
        return [name for name in self._own if self[name].enabled]

    @property
    def candidates(self) -> list[str]:
        """The user's blocks that no default member takes yet."""
        return [name for name in self._own if not self[name].enabled]

    def upstream(self, name: str) -> list[str]:
        block = self[name]
        return list(dict.fromkeys([*block.needs, *(argument for argument in block.arguments if argument in self)]))

    def closure(self, names: Iterable[str], path: tuple[str, ...] = ()) -> list[str]:
        """These blocks and all that they build on, upstream first."""
        found: list[str] = []
        for name in names:
            if name in path:
                raise UserError(f"Blocks depend on each other in a circle: {' -> '.join([*path, name])}.")
            found += [*self.closure(self.upstream(name), (*path, name)), name]
        return list(dict.fromkeys(found))


def _keywords(name: str, arguments: str) -> dict[str, Any]:
    try:
        call = ast.parse(f"block({arguments}", mode="eval").body
        if isinstance(call, ast.Call) and not call.args:
            return {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError):
        pass
    raise UserError(f"Cannot read the block {name!r}. Give its parameters by name, as in pca(components=3).")
