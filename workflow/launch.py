"""Calls a stage, for the command line and `Competition` alike, loading no more than it needs."""

import importlib
from typing import Any

from oofstack.receipt import stored_summary
from oofstack.request import Request

TRAINING = ("run.run", "train.train", "ablate.ablate", "tune.tune", "select.select")


def launch(stage: str, request: Request, *args: Any, **options: Any) -> Any:
    """`stage` is a module of `oofstack.stages` and a function in it."""
    request.workspace.check_format()
    if stage == "run.run" and (summary := stored_summary(request)):
        return summary
    if stage in TRAINING and not request.cluster:
        from oofstack.competition.executor import warm_up

        # `train xgboost` has no use for the library that most members need first.
        family = args[0] if stage in ("train.train", "tune.tune") else None
        warm_up(request.jobs, ({"xgboost": "xgboost", "mlp": "torch"}.get(family or "", "lightgbm"),))
    module, function = stage.split(".")
    return getattr(importlib.import_module(f"oofstack.stages.{module}"), function)(request, *args, **options)
