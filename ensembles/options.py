"""What the user may ask of an ensemble: the [ensemble] table of competition.toml."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from oofstack.competition.errors import UserError, unknown

FITTED = ("auto", "blend", "stack", "greedy", "constrained")
LABEL_FREE = ("mean", "rank", "geometric", "vote", "weights")
METHODS = (*FITTED, *LABEL_FREE)


@dataclass(frozen=True)
class EnsembleOptions:
    method: str = "auto"
    weights: Mapping[str, float] = field(default_factory=dict)
    """Shares set by hand. The other members divide what is left of one, unless the method is "weights"."""
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    stacker: str | None = None
    """A model family. None is ridge or logistic regression."""
    stacker_settings: Mapping[str, Any] = field(default_factory=dict)
    passthrough: tuple[str, ...] = ()
    levels: int = 1
    rule: str = "auto"
    clip: bool | tuple[float, float] = False
    """Bounds for the outputs. True takes the range of the labels."""
    round: bool | float = False
    """Round outputs to a multiple of this. True is 1."""

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise unknown("ensemble method", self.method, METHODS)
        if self.rule not in ("auto", "plain"):
            raise unknown("ensemble rule", self.rule, ("auto", "plain"))
        if self.method == "weights" and not any(self.weights.values()):
            raise UserError('The method "weights" needs weights above zero, such as weights = {lightgbm = 2, mlp = 1}.')
        for name in (*self.include, *self.weights):
            if name in self.exclude:
                raise UserError(f"{name!r} is both asked for and excluded in [ensemble]. Remove one of the two.")


def make_options(values: Mapping[str, Any]) -> EnsembleOptions:
    """Check the user's values. One that is None keeps its default."""
    known = [option.name for option in fields(EnsembleOptions)]
    for key in values:
        if key not in known:
            raise unknown("[ensemble] setting", key, known)
    return EnsembleOptions(**{key: _checked(key, value) for key, value in values.items() if value is not None})


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and not math.isnan(value)


def _checked(key: str, value: Any) -> Any:
    def require(valid: bool, what: str) -> None:
        if not valid:
            raise UserError(f"[ensemble] {key} must be {what}, not {value!r}.")

    listed = isinstance(value, list | tuple)
    match key:
        case "include" | "exclude" | "passthrough":
            names = value if listed else [value]
            require(all(isinstance(name, str) for name in names), "a list of names")
            return tuple(map(str, names))
        case "weights":
            valid = isinstance(value, Mapping) and all(
                _is_number(one) and 0 <= one < math.inf for one in value.values()
            )
            require(valid, "a table of members and numbers from zero up")
            return {str(name): float(weight) for name, weight in value.items()}
        case "stacker_settings":
            require(isinstance(value, Mapping), "a table of the stacker's settings")
            return dict(value)
        case "levels":
            require(_is_number(value) and value in (1, 2), "1 or 2")
            return int(value)
        case "clip" | "round" if isinstance(value, bool):
            return value
        case "clip":
            valid = listed and len(value) == 2 and all(map(_is_number, value)) and value[0] < value[1]
            require(valid, "true, false or [low, high]")
            return float(value[0]), float(value[1])
        case "round":
            require(_is_number(value) and 0 < value < math.inf, "true, false or a step such as 0.5")
            return float(value)
    require(isinstance(value, str), "a name")
    return str(value)
