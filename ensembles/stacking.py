"""The stack that stands against a blend, and whether it wins."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from oofstack.competition.arrays import Array
from oofstack.competition.losses import row_losses
from oofstack.competition.metrics import Metric
from oofstack.ensembles.ensemble import LEVEL_BELOW
from oofstack.ensembles.linear_stack import LinearFit, LinearStack, fit_linear
from oofstack.ensembles.model_stack import ModelStack, Stacker
from oofstack.ensembles.options import EnsembleOptions
from oofstack.ensembles.quadratic import Objective
from oofstack.ensembles.rule_search import mends_scale
from oofstack.ensembles.screening import Screening
from oofstack.ensembles.weights import SHRINKAGE, fit_weights

FEW_MEMBERS = 20
"""Of more than this, a stack that the user did not ask for takes only those that the blend kept."""


class Stacking:
    """Each costly part is worked out only when it is asked for."""

    def __init__(self, screening: Screening, weights: Array, options: EnsembleOptions, stacker: Stacker | None) -> None:
        sample = screening.sample
        self.two_levels, self.may_calibrate = options.levels == 2, options.rule == "auto"
        self.asked_for = options.method == "stack" or stacker is not None or sample.passthrough is not None
        # A member that the blend has no use for may yet be the best in some regime, or be worth subtracting.
        spare = ~np.isin(sample.names, [*screening.copies, *screening.twins])
        joins = (weights > 0) | (spare & (self.asked_for or spare.sum() <= FEW_MEMBERS))
        self.sample, self.weights = sample.only(joins), weights[joins]
        self.fold_weights = screening.fold_weights(weights > 0)[:, joins]
        self.stacker = stacker.piloted(self.sample, self.fold_weights) if stacker else None

    @cached_property
    def _linear(self) -> LinearFit:
        return fit_linear(self.sample, self.weights, self.fold_weights)

    @cached_property
    def _first_margins(self) -> Array:
        return self.stacker.cross_fit(self.sample, self.fold_weights) if self.stacker else self._linear.cross_fitted()

    @cached_property
    def _second(self) -> LinearFit:
        """A linear stack over the members and the first level's cross-fitted margins."""
        margins = np.concatenate([self.sample.margins, self._first_margins[None].astype(self.sample.margins.dtype)])
        sample = replace(self.sample, names=(*self.sample.names, LEVEL_BELOW), margins=margins)
        weights, quadratic = fit_weights(Objective(sample), SHRINKAGE)
        everyone = np.ones(len(weights), dtype=bool)
        return fit_linear(sample, weights, Screening(sample, quadratic, weights, everyone).fold_weights(everyone))

    @cached_property
    def cross_fitted(self) -> Array:
        """(case, output)."""
        return self.sample.space.outputs(self._second.cross_fitted() if self.two_levels else self._first_margins)

    def levels(self) -> tuple[LinearStack | ModelStack, ...]:
        first = self.stacker.fit(self.sample, self.weights) if self.stacker else self._linear.stack
        return (first, self._second.stack) if self.two_levels else (first,)

    def beats(self, blended: Callable[[], Array], metric: Metric) -> tuple[bool, str | None]:
        """Whether it wins by more than one paired standard error over the blend's (case, output), and in words."""
        sample = self.sample
        if len(sample.names) == 1 and not self.asked_for:
            return False, None
        if len(sample.judged) < 2:
            return False, "The blend stays: there are too few folds to judge a stack on."
        if not (self.stacker or self.two_levels or sample.gain(self._linear.gains())[0] > 0):
            return False, "The blend stays: out of fold, a stack does no better."
        blends = [blended()]
        if self.may_calibrate and mends_scale(metric, sample.space):  # which the blend's own rule can do as well
            blends.append(sample.space.outputs(self._linear.cross_fitted("calibration")))
        *rivals, stack = (
            [self._error(metric, one, part) for part in sample.judged] for one in (*blends, self.cross_fitted)
        )
        blend = min(rivals, key=np.nansum)
        # A flexible stacker can exploit the rows that folds share, so its standard error allows for them.
        gain, stderr = sample.gain(list(np.subtract(blend, stack)), overlap=self.stacker is not None or self.two_levels)
        unit = f"{sample.space.loss} loss" if metric.takes in ("label", "top") else metric.name
        figures = f"out of fold, a stack gains {gain:.2g} in {unit}, with a paired standard error of {stderr:.2g}."
        return (True, f"The stack is chosen: {figures}") if gain > stderr else (False, f"The blend stays: {figures}")

    def _error(self, metric: Metric, outputs: Array, part: int) -> float:
        """Labels would hide a small difference in noise, and their rule is yet to be fitted, so the loss stands in."""
        cases = self.sample.parts[part]
        truth = self.sample.truth[cases]
        if metric.takes in ("label", "top"):
            return float(truth.mean(row_losses(self.sample.space.loss, truth, outputs[cases])))
        return metric.error(metric.score(truth, outputs[cases]))
