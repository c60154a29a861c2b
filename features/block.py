"""What a block is, and the decorators that declare one."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, overload

from oofstack.competition.errors import UserError, unknown
from oofstack.competition.extensions import register


@dataclass(frozen=True)
class Kinds:
    """Stands for every column of these kinds: number, category, text or date."""

    names: tuple[str, ...]


NUMBERS, CATEGORIES, TEXTS, DATES = (Kinds((name,)) for name in ("number", "category", "text", "date"))
KEYS = Kinds(("category", "number"))
EVERY = Kinds(("number", "category", "text", "date"))


@dataclass(frozen=True, eq=False)
class Block:
    """A function from rows to new columns, or a scikit-learn transformer (a class or an instance).

    A function's further arguments without defaults name other blocks or side tables, and get their frames. Those with
    defaults are its parameters. One called `table` is set to a side table's name, and gets its frame.

    A transformer with `takes_truth = True` gets a `Truth` for `y`. A supervised one may offer a faster
    `cross_fit(rows, y, splits)`, which fits on all the rows and returns for each what a fit on its split's other side
    gives (NaN if no split validates it).
    """

    name: str
    maker: Any
    scope: Literal["row", "table"] = "row"
    supervised: bool = False
    params: Mapping[str, Any] = field(default_factory=dict)
    columns: Kinds | tuple[str, ...] | None = None
    """The columns that it is given. None means all, the id included."""
    needs: tuple[str, ...] = ()
    """Blocks whose columns are added to the rows that it is given."""
    files: tuple[str, ...] = ()
    """Files that it opens itself, relative to the workspace. Their content is part of its key."""
    enabled: bool = True
    planner: Callable[..., Mapping[str, Any]] | None = None
    """`planner(rows, truth, splits, seed, probe, params)` sees a fold's fitting rows, and returns the parameters with
    which the block is then fitted in that fold."""

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self.maker(*args, **{**self.params, **keywords})

    @property
    def learns(self) -> bool:
        return hasattr(self.maker, "fit")

    @property
    def built_in(self) -> bool:
        """Ours are trusted: they get category columns as pandas categoricals, and skip the checks."""
        return str(getattr(self.maker, "__module__", "")).startswith("oofstack.")

    @property
    def arguments(self) -> tuple[str, ...]:
        """The blocks and side tables that a function asks for by name."""
        if self.learns:
            return ()
        return tuple(
            name
            for name, parameter in list(inspect.signature(self.maker).parameters.items())[1:]
            if parameter.default is parameter.empty
            and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
            and name not in self.params
        )

    @property
    def parameter_names(self) -> list[str]:
        if self.learns and not isinstance(self.maker, type):
            return list(self.maker.get_params()) if hasattr(self.maker, "get_params") else []
        return list(inspect.signature(self.maker).parameters)[0 if self.learns else 1 :]

    def configure(self, **options: Any) -> "Block":
        """A copy with other parameters, or another `name`, `columns`, `needs`, `files` or `enabled`."""
        own: dict[str, Any] = {name: options.pop(name) for name in ("name", "enabled") if name in options}
        for name in ("columns", "needs", "files"):
            if name in options:
                value = options.pop(name)
                own[name] = value if value is None or isinstance(value, Kinds) else _names(value)
        for name in options:
            if name not in self.parameter_names:
                raise unknown(f"parameter of the block {self.name!r} called", name, self.parameter_names)
        return replace(self, params={**self.params, **options}, **own)


def _names(value: str | Sequence[Any]) -> tuple[str, ...]:
    if isinstance(value, str):
        return (value,)
    return tuple(item.name if isinstance(item, Block) else str(item) for item in value)


BUILT_IN: dict[str, Block] = {}


def _declare(maker: Any, keep: Callable[[Block], None], options: dict[str, Any]) -> Any:
    if maker is None:
        return lambda late: _declare(late, keep, options)
    if isinstance(maker, str):
        from oofstack.features.registry import built_in_block

        maker = built_in_block(maker)
    options = dict(options)
    shape = {name: options.pop(name) for name in ("scope", "supervised", "planner") if name in options}
    if shape.get("scope", "row") not in ("row", "table"):
        raise unknown("scope", shape["scope"], ["row", "table"])
    base = maker if isinstance(maker, Block) else Block(getattr(maker, "__name__", type(maker).__name__.lower()), maker)
    made = replace(base, **shape).configure(**options)
    if made.supervised and not made.learns:
        raise UserError(f"The block {made.name!r} is supervised, so it must be a transformer, with fit and transform.")
    keep(made)
    return maker if isinstance(maker, type) else made


@overload
def block(maker: None = None, /, **options: Any) -> Callable[[Any], Any]: ...
@overload
def block(maker: Any, /, **options: Any) -> Any: ...
def block(maker: Any = None, /, **options: Any) -> Any:
    """Declare a block: `@block`, `@block(scope="table")`, `block(PCA(3), columns=[...])` or `block("ratios", ...)`.

    Options are `Block`'s fields (`name`, `scope`, `supervised`, `columns`, `needs`, `files`, `enabled`), and any
    parameter of the function or transformer.
    """
    return _declare(maker, lambda made: register("block", made.name, made), options)


def built_in(name: str, **options: Any) -> Callable[[Any], Any]:
    """Declare one of our own blocks. The function or class itself is left as it is, so that it pickles by name."""

    def decorate(maker: Any) -> Any:
        _declare(maker, lambda made: BUILT_IN.update({name: made}), {"name": name, **options})
        return maker

    return decorate


def prepare(maker: Callable[..., Any] | None = None, /, *, files: Sequence[str] = ()) -> Any:
    """Declare the one function that mends raw values, row by row, before any block or search sees them.

    It returns the rows, or only the columns that it mended.
    """
    return _declare(maker, lambda made: register("prepare", "prepare", made), {"name": "prepare", "files": files})
