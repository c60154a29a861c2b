"""Cached features, out-of-fold models and honest ensembles for tabular competitions.

Names are loaded on first use, so that importing the package costs nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from oofstack.api import Competition
    from oofstack.competition.errors import UserError
    from oofstack.competition.metrics import metric
    from oofstack.ensembles.rules import postprocess
    from oofstack.estimators import StackClassifier, StackRegressor
    from oofstack.features.block import block, prepare
    from oofstack.models.families import model

__all__ = [
    "Competition",
    "StackClassifier",
    "StackRegressor",
    "UserError",
    "block",
    "metric",
    "model",
    "postprocess",
    "prepare",
]

_MODULES = {
    "Competition": "api",
    "StackClassifier": "estimators",
    "StackRegressor": "estimators",
    "UserError": "competition.errors",
    "block": "features.block",
    "metric": "competition.metrics",
    "model": "models.families",
    "postprocess": "ensembles.rules",
    "prepare": "features.block",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'oofstack' has no attribute {name!r}")
    return getattr(importlib.import_module(f"oofstack.{_MODULES[name]}"), name)
