"""Decision rules: all that happens between the combined outputs and the answers that are submitted."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from oofstack.competition.arrays import Array
from oofstack.competition.errors import UserError
from oofstack.competition.extensions import register
from oofstack.competition.metrics import Metric
from oofstack.ensembles.linear_stack import LinearStack
from oofstack.ensembles.space import Space
from oofstack.ensembles.thresholds import apply_cuts

Postprocess: TypeAlias = Callable[[Array], Array]


def postprocess(function: Postprocess) -> Postprocess:
    """Declare a function from outputs to outputs, which runs after calibration and before any other rule.

    It gets one axis where there is one output, else (row, output). It must treat each row by itself.
    """
    register("postprocess", "postprocess", function)
    return function


@dataclass(frozen=True, eq=False)
class Rule:
    """Its steps, in the order in which they apply. With none, it is the metric's plain rule."""

    calibration: LinearStack | None = None
    postprocess: Postprocess | None = None
    step: float | None = None
    bounds: tuple[float, float] | None = None
    cuts: Array | None = None
    """(target, cut)."""
    multipliers: Array | None = None
    """(class,)."""

    def outputs(self, space: Space, outputs: Array) -> Array:
        if self.calibration is not None:
            outputs = space.outputs(self.calibration.apply(space.margins(outputs)[None], None))
        if self.postprocess is not None:
            outputs = _run(self.postprocess, outputs)
        if self.step is not None:
            outputs = np.rint(outputs / self.step) / (1 / self.step)  # which makes 0.3 of 3 and 0.1, as * would not
        if self.bounds is not None:
            outputs = np.clip(outputs, *self.bounds)
            if space.task == "multiclass":
                outputs = outputs / np.maximum(outputs.sum(axis=1, keepdims=True), 1e-15)
        return outputs

    def answers(self, space: Space, metric: Metric, outputs: Array) -> Array:
        """From what `outputs` returned."""
        if self.cuts is not None:
            return apply_cuts(outputs, self.cuts)
        return metric.answers(space.truth, outputs if self.multipliers is None else outputs * self.multipliers)

    def asked(self, labels: Array, space: Space, clip: bool | tuple[float, float], step: bool | float) -> "Rule":
        """With the clipping and rounding that the user asked for. `labels` are those that may be fitted on."""
        bounds = None if isinstance(clip, bool) else clip
        if clip is True and len(labels) and space.loss not in ("log", "ranking"):
            bounds = float(labels.min()), float(labels.max())
        return replace(self, bounds=bounds, step=float(step) or None)

    def describe(self, space: Space) -> str:
        steps = {
            "calibrate": self.calibration,
            "run your postprocess function": self.postprocess,
            f"round to a multiple of {self.step or 0:g}": self.step,
            f"clip to {_spelt(self.bounds)}": self.bounds,
            f"{'threshold' if space.task == 'binary' else 'cut'} at {_spelt(self.cuts)}": self.cuts,
            f"multiply the classes by {_spelt(self.multipliers)}": self.multipliers,
        }
        return ", then ".join(words for words, setting in steps.items() if setting is not None) or "plain"


def _spelt(values: Array | tuple[float, float] | None) -> str:
    return "" if values is None else "[" + ", ".join(f"{value:.4g}" for value in np.ravel(values)) + "]"


def _run(function: Postprocess, outputs: Array) -> Array:
    given = outputs[:, 0] if outputs.shape[1] == 1 else outputs
    name = getattr(function, "__name__", "postprocess")
    result = np.asarray(function(given.copy()), dtype=np.float64)
    if result.shape not in (given.shape, outputs.shape):
        raise UserError(
            f"{name} got outputs of shape {given.shape} and returned {result.shape}. Return the same shape."
        )
    if not np.isfinite(result).all():
        raise UserError(f"{name} returned values that are missing or infinite. Return a finite number for each one.")
    return result.reshape(outputs.shape)
