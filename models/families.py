"""The model families by name. Naming one loads none of its libraries."""

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from oofstack.competition.errors import UserError, unknown
from oofstack.competition.extensions import register
from oofstack.models.protocol import Model


@dataclass(frozen=True)
class Family:
    name: str
    source: str | Model
    """The class's name in the module `oofstack.models.NAME`, or the user's own model."""
    libraries: tuple[str, ...] = ()
    piloted: bool = False
    """What the model's `staged` would say, which only loading its library could ask."""
    fixed_by: str | None = None
    """A setting that does away with the pilot."""
    takes_gpu: bool = False

    def load(self) -> Model:
        if isinstance(self.source, Model):
            return self.source
        made: Model = getattr(importlib.import_module(f"oofstack.models.{self.name}"), self.source)()
        return made

    def staged(self, settings: Mapping[str, Any]) -> bool:
        return (
            self.source.staged(settings)
            if isinstance(self.source, Model)
            else self.piloted and self.fixed_by not in settings
        )


BUILT_IN = {
    family.name: family
    for family in (
        Family("linear", "Linear"),
        Family("lightgbm", "LightGBM", ("lightgbm",), piloted=True, takes_gpu=True),
        Family("xgboost", "XGBoost", ("xgboost",), piloted=True, takes_gpu=True),
        Family("mlp", "MLP", ("torch",), piloted=True, fixed_by="epochs", takes_gpu=True),
        Family("kernel", "Kernel"),
        Family("catboost", "CatBoost", ("catboost",), piloted=True),
    )
}


def find_family(name: str, own: Mapping[str, Family] = {}) -> Family:
    known = {**BUILT_IN, **own}
    if name not in known:
        raise unknown("model family", name, known)
    return known[name]


def check_settings(family: Family, settings: Mapping[str, Any]) -> dict[str, Any]:
    """A step with no parts, which fails for a setting that the family does not have."""
    family.load().check(settings)
    return {}


def model(
    name: str,
    estimator: Any = None,
    *,
    fit: Callable[..., Any] | None = None,
    predict: Callable[..., Any] | None = None,
) -> Family:
    """Declare a model of your own: a scikit-learn estimator, a `Model`, or a pair of functions.

    It joins the default run as a member of this name, and is a family that other members can name.
    """
    from oofstack.models.estimators import Estimator, Functions

    if name in BUILT_IN:
        raise UserError(f"{name!r} is the name of a built-in model family. Call yours something else.")
    if estimator is not None:
        source = estimator if isinstance(estimator, Model) else Estimator(estimator)
    elif fit and predict:
        source = Functions(fit, predict)
    else:
        raise UserError(f"The model {name!r} needs an estimator, or both fit= and predict=.")
    family = Family(name, source)
    register("model", name, family)
    return family
