"""Which decision rule to use. A fitted one must beat the plain one on rows that it was not fitted on."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from oofstack.competition.arrays import Array
from oofstack.competition.metrics import Metric
from oofstack.competition.truth import Truth
from oofstack.ensembles.linear_stack import fit_linear
from oofstack.ensembles.pool import Sample
from oofstack.ensembles.rules import Rule
from oofstack.ensembles.space import Space
from oofstack.ensembles.thresholds import fit_cuts, fit_multipliers

Fitter: TypeAlias = Callable[[Rule, Truth, Array], Rule]

# For true probabilities the plain rule is already the best, so a fitted one must win by more than noise.
PLAIN_IS_BEST = ("accuracy", "f1_micro")
# Their best threshold answers the same for nearly all rows, which is never what is meant.
ONE_SIDED = ("precision", "recall")


def fit_rule(sample: Sample, metric: Metric, rule: Rule, cross_fitted: Callable[[], Array], *, calibrate: bool) -> Rule:
    """`rule` with the fitted steps that help. `cross_fitted` gives the ensemble's (case, output), at some cost."""
    if not sample.judged:
        return rule
    if calibrate and metric.takes in ("probability", "number"):
        rule = _calibrated(sample, metric, rule, cross_fitted())
    for fitter in _fitters(sample, metric, rule):
        outputs = cross_fitted()
        gain, stderr = sample.gain(list(_gains(sample, metric, rule, fitter, outputs)))
        if gain > (stderr if metric.name in PLAIN_IS_BEST else 0.0):
            rule = fitter(rule, sample.truth, outputs)
    return rule


def mends_scale(metric: Metric, space: Space) -> bool:
    """Whether a fitted rule can make up for outputs that are too high, too low or too sure."""
    return metric.takes in ("probability", "number") or (metric.takes == "label" and space.task != "multiclass")


def part_error(sample: Sample, metric: Metric, rule: Rule, outputs: Array, part: int) -> float:
    """The error of one part of (case, output) under a rule."""
    cases, space = sample.parts[part], sample.space
    answers = rule.answers(space, metric, rule.outputs(space, outputs[cases]))
    return metric.error(metric.score(sample.truth[cases], answers))


def _fitters(sample: Sample, metric: Metric, asked: Rule) -> Iterator[Fitter]:
    space, labels = sample.space, sample.truth.labels
    if metric.takes == "label" and space.task == "multiclass":
        if metric.name not in PLAIN_IS_BEST:
            yield lambda rule, truth, outputs: replace(
                rule, multipliers=fit_multipliers(metric, truth, rule.outputs(space, outputs))
            )
    elif metric.takes == "label" and metric.name not in ONE_SIDED:
        yield lambda rule, truth, outputs: replace(rule, cuts=fit_cuts(metric, truth, rule.outputs(space, outputs)))
    elif metric.takes == "number" and space.loss != "log":
        if asked.bounds is None:
            yield lambda rule, truth, _: replace(rule, bounds=(float(truth.labels.min()), float(truth.labels.max())))
        if asked.step is None and space.loss in ("absolute", "relative") and (labels == np.rint(labels)).all():
            yield lambda rule, *_: replace(rule, step=1.0)  # the median of whole numbers is a whole number


def _gains(sample: Sample, metric: Metric, rule: Rule, fitter: Fitter, outputs: Array) -> Iterator[float]:
    """What the fitted step gains on each part. Half of the parts share one fit, on parts that all of them fit on."""
    for repeat in sorted({fold.repeat for fold in sample.folds}):
        own = [part for part, fold in enumerate(sample.folds) if fold.repeat == repeat]
        for half in (own[: len(own) // 2], own[len(own) // 2 :]):
            cases = sample.cases_of(np.asarray(sample.feeds[half].all(axis=0)))
            if half and len(cases):
                fitted = fitter(rule, sample.truth[cases], outputs[cases])
                for part in half:
                    before, after = (part_error(sample, metric, one, outputs, part) for one in (rule, fitted))
                    yield before - after


def _calibrated(sample: Sample, metric: Metric, rule: Rule, outputs: Array) -> Rule:
    """A slope for the margins and an intercept for each output: a linear stack of one member."""
    margins = np.ascontiguousarray(sample.space.margins(outputs)[None], dtype=sample.margins.dtype)
    alone = replace(sample, names=("",), margins=margins, passthrough=None)
    fit = fit_linear(alone, np.ones(1), np.ones((len(sample.folds), 1)), gated=False)
    if metric.name != "calibration_ratio" and not sample.gain(fit.gains())[0] > 0:
        return rule
    both = outputs, sample.space.outputs(fit.cross_fitted())
    before, after = (np.array([part_error(sample, metric, rule, one, part) for part in sample.judged]) for one in both)
    gain, stderr = sample.gain(list(before - after), overlap=False)
    # A model that is trained on its metric's loss is seldom off in scale, so numbers need the stronger evidence.
    return replace(rule, calibration=fit.stack) if gain > (0.0 if sample.truth.probabilistic else stderr) else rule
