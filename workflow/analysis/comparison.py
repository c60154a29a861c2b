"""One set of out-of-fold answers against another: the gain, its interval, and a verdict among many."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from oofstack.competition.arrays import Array
from oofstack.competition.errors import UserError
from oofstack.competition.folds import Fold, FoldPlan, Scheme
from oofstack.competition.metrics import Metric
from oofstack.competition.scoring import cross_validated, variance_share
from oofstack.competition.truth import Truth

LEVEL = 0.05
PARTS = 40
"""How many parts the validation rows of one repeat are cut into, to see how the gain varies with the rows."""
ROUNDING = 1e-12


@dataclass(frozen=True)
class Comparison:
    gain: float
    """In the metric's units, and positive when the first answers are the better."""
    stderr: float
    """NaN where there are too few rows to tell."""
    freedom: float
    scores: tuple[float, float]

    @property
    def interval(self) -> tuple[float, float]:
        reach = float(special.stdtrit(self.freedom, 1 - LEVEL / 2)) * self.stderr
        return self.gain - reach, self.gain + reach

    @property
    def p_value(self) -> float:
        """Two-sided."""
        if not self.gain or not np.isfinite(self.gain + self.stderr):
            return 1.0
        return float(2 * special.stdtr(self.freedom, -abs(self.gain) / self.stderr)) if self.stderr else 0.0


def compare(metric: Metric, truth: Truth, plan: FoldPlan, first: Array, second: Array) -> Comparison:
    """Both are answers (repeat, row, column), NaN where there is none. Only rows that both answer are scored."""
    folds = plan.covering(np.isfinite(first.sum(axis=2) + second.sum(axis=2)))
    if not folds:
        raise UserError("No validated row has a prediction from both sides, so they cannot be compared.")
    ours, theirs = (cross_validated(metric, truth, folds, answers).score for answers in (first, second))
    gain = metric.error(theirs) - metric.error(ours)
    if abs(gain) <= ROUNDING * abs(ours):
        gain = 0.0

    def gains(fold: Fold) -> list[float]:
        """On the fold's rows, and then without each part of them in turn."""
        parts = _parts(plan.scheme, fold.valid, max(PARTS * plan.repeats // len(plan.folds), 4))
        own, one, other = truth[fold.valid], first[fold.repeat, fold.valid], second[fold.repeat, fold.valid]
        subsets = [parts >= 0, *(parts != part for part in np.unique(parts) if parts.any())]
        return [
            metric.error(metric.score(own[rows], other[rows])) - metric.error(metric.score(own[rows], one[rows]))
            for rows in subsets
        ]

    # Folds that validate the same rows differ in their seeds alone, and are no fresh evidence about the rows.
    by_rows: dict[bytes, list[list[float]]] = {}
    for fold in folds:
        by_rows.setdefault(fold.valid.tobytes(), []).append(gains(fold))
    scored = [np.array(seeds) for seeds in by_rows.values() if np.isfinite([one[0] for one in seeds]).all()]
    variance, freedom = _fold_variance(scored, len(folds) / plan.repeats)
    stderr = float(np.sqrt(variance * variance_share(max(len(scored), 1), folds)))
    return Comparison(gain, stderr, freedom, (ours, theirs))


def _parts(scheme: Scheme, rows: Array, count: int) -> Array:
    """(row,): up to `count` parts, from 0. They are spans of time, or whole groups, as such rows err together."""
    if scheme.times is not None:
        moments = np.unique(scheme.times[rows], return_inverse=True)[1]
        return np.asarray(moments * count // (moments.max() + 1))
    return scheme.deal(rows, count, 0)


def _fold_variance(folds: Sequence[Array], per_repeat: float) -> tuple[float, float]:
    """The variance of one fold's gain, and its degrees of freedom. Each fold is (seed, 1 + part), as from `gains`.

    The spread between folds holds every source of noise, but five folds measure it poorly and may agree by luck.
    A jackknife over each fold's parts measures the rows' share of it well, so that is the floor, and only the excess
    rests on the few folds (Satterthwaite's degrees of freedom).
    """
    within, counts = [], []
    for gains in folds:
        without = gains[:, 1:].mean(axis=0)
        without = without[np.isfinite(without)]
        if len(without) > 1:
            within.append((len(without) - 1) * without.var())
            counts.append(len(without) - 1)
    floor = float(np.mean(within)) if within else 0.0
    floor_freedom = min(sum(counts), float(np.mean(counts)) * per_repeat) if counts else 1.0
    if len(folds) > 1:
        between, excess_freedom = float(np.var([gains[:, 0].mean() for gains in folds], ddof=1)), len(folds) - 1
        # With no other noise, the spread between folds would still stray about this far above the floor.
        by_chance = floor * (2 / excess_freedom) ** 0.5
        excess = max(between - floor - by_chance, 0.0)
    elif within:
        seeds = folds[0][:, 0]
        excess_freedom = max(len(seeds) - 1, 1)
        excess = float(seeds.var()) / excess_freedom
    else:
        return float("nan"), 1.0
    if not floor + excess:
        return 0.0, 1.0
    share = excess / (floor + excess)
    return floor + excess, 1 / ((1 - share) ** 2 / floor_freedom + share**2 / excess_freedom)


def holm(p_values: Sequence[float]) -> list[float]:
    """P-values adjusted so that the chance of any false verdict among them all stays within the level."""
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return [min(float(value), 1.0) for value in adjusted]


def verdict(gain: float, p_value: float) -> str:
    return "unclear" if p_value >= LEVEL else "helps" if gain > 0 else "hurts"
