"""One run of the procedure on some folds' rows: screening, weights, the choice of blend or stack, and the rule."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from oofstack.competition.arrays import Array
from oofstack.competition.folds import Fold
from oofstack.competition.metrics import Metric
from oofstack.ensembles.blends import Blend, rank_knots
from oofstack.ensembles.ensemble import Ensemble
from oofstack.ensembles.linear_stack import LinearStack
from oofstack.ensembles.model_stack import Stacker
from oofstack.ensembles.options import FITTED, EnsembleOptions
from oofstack.ensembles.pool import Pool, Sample
from oofstack.ensembles.quadratic import Objective
from oofstack.ensembles.rule_search import fit_rule
from oofstack.ensembles.rules import Postprocess, Rule
from oofstack.ensembles.screening import Screening, screen
from oofstack.ensembles.stacking import Stacking
from oofstack.ensembles.weights import SHRINKAGE, fit_weights, greedy_weights
from oofstack.models.protocol import Model

FORCED_WEIGHT = 0.05


@dataclass(frozen=True, eq=False)
class Fitted:
    ensemble: Ensemble
    screening: Screening | None = None
    note: str | None = None
    """Why the stack was or was not chosen."""


@dataclass(frozen=True, eq=False)
class Procedure:
    pool: Pool
    metric: Metric
    options: EnsembleOptions
    free: tuple[str, ...]
    """The members whose weights are for the method to settle."""
    fixed: dict[str, float]
    """Shares set by hand."""
    seed: int = 0
    stacker: Model | None = None
    postprocess: Postprocess | None = None

    def fit(self, folds: Sequence[Fold]) -> Fitted:
        """Reads no label outside the rows that `folds` validate. With no folds, it falls back on equal weights."""
        space, options = self.pool.space, self.options
        sample = self.pool.sample(self.free if options.method in FITTED else (), folds) if folds else None
        labels = (space.truth if sample is None else sample.truth).labels
        rule = Rule(postprocess=self.postprocess).asked(labels, space, options.clip, options.round)
        weights, screening, note = np.ones(len(self.free)) / max(len(self.free), 1), None, None
        if sample is not None and sample.names:
            weights, screening = self._weights(sample)
        ensemble = Ensemble(space, self.metric, self._blend(weights), rule=rule)
        if sample is None:
            return Fitted(ensemble)

        @cache
        def blended() -> Array:
            if screening is None or self.fixed or options.method in ("greedy", "constrained"):
                return ensemble.blend.apply(space, self.pool.values(ensemble.members, sample.cases))
            pairs = zip(screening.fold_weights(weights > 0).astype(sample.margins.dtype), sample.parts, strict=True)
            return space.outputs(
                np.hstack([np.einsum("m,moc->oc", own, sample.margins[:, :, at]) for own, at in pairs])
            )

        stack = None
        if screening is not None and options.method in ("auto", "stack"):
            stacker = Stacker(self.stacker, options.stacker_settings, self.seed) if self.stacker else None
            stack = Stacking(screening, weights, options, stacker)
            wins, note = (True, None) if options.method == "stack" else stack.beats(blended, self.metric)
            if wins:
                ensemble = replace(ensemble, stacks=stack.levels(), needs_passthrough=sample.passthrough is not None)
        # A blend that the user has spelt out is submitted as it is, unless it is not yet what the metric takes.
        unfinished = self.metric.takes == "label" or (options.method == "vote" and self.metric.takes == "probability")
        if options.rule == "auto" and (unfinished or (screening is not None and not self.fixed)):
            cross_fitted = (lambda: stack.cross_fitted) if stack and ensemble.stacks else blended
            calibrated = bool(ensemble.stacks) and isinstance(ensemble.stacks[-1], LinearStack)
            ensemble = replace(
                ensemble, rule=fit_rule(sample, self.metric, rule, cross_fitted, calibrate=not calibrated)
            )
        return Fitted(ensemble, screening, note)

    def _weights(self, sample: Sample) -> tuple[Array, Screening]:
        objective, method = Objective(sample), self.options.method
        if method in ("greedy", "constrained"):
            solve = partial(greedy_weights, sample, seed=self.seed) if method == "greedy" else None
            weights, quadratic = fit_weights(objective, 0.0, solve)
            screening = Screening(sample, quadratic, weights, np.ones(len(weights), dtype=bool))
        else:
            weights, quadratic = fit_weights(objective, SHRINKAGE)
            screening = screen(objective, quadratic, weights, self.options.include)
        floor = np.isin(sample.names, self.options.include) * min(FORCED_WEIGHT, 1 / len(weights))
        spare = np.maximum(screening.weights - floor, 0.0)
        return floor + spare * (1 - floor.sum()) / (spare.sum() or 1.0), screening

    def _blend(self, weights: Array) -> Blend:
        shares = dict(zip(self.free, (weights * (1 - sum(self.fixed.values()))).tolist(), strict=True)) | self.fixed
        shares = {name: share for name, share in shares.items() if share > 0}
        method = self.options.method
        if method != "rank":
            return Blend(shares, "margins" if method in FITTED else "mean" if method == "weights" else method)
        knots = {name: self.knots(name) for name in shares}
        return Blend(shares, "rank" if self.metric.takes == "score" else "quantile", knots)

    def knots(self, name: str) -> Array:
        return rank_knots(self.pool.known(name))
