"""Segments where error gathers, as rules of one or two conditions.

Much of that is natural: log loss is higher where the classes are mixed, and errors grow with what is predicted. So
a segment is *suspect* only where its loss is high beside the loss to expect there.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from oofstack.analysis.bins import Bins, cut
from oofstack.analysis.evidence import Evidence
from oofstack.analysis.losses import losses_of
from oofstack.competition.arrays import Array
from oofstack.competition.truth import Truth

FEWEST_ROWS = 30
SUSPECT = 4.5
"""In standard errors. It is high because the best of many rules is taken."""
EXCESS = {True: 1.15, False: 2.0}
"""How many times the expected loss a suspect segment has, for probabilities and for numbers."""


@dataclass(frozen=True, eq=False)
class Rule:
    bins: tuple[Bins, ...]
    text: str
    inside: Array
    strength: float
    broad_band: bool
    """The broad middle of a numeric column, where classes mix if that column scales another's effect."""


def segments(evidence: Evidence, most: int = 6) -> list[dict[str, Any]]:
    """Suspect segments first, then those with the clearest excess of loss. Each column is in at most one."""
    rows = evidence.sample(evidence.affordable)
    if len(rows) < 2 * FEWEST_ROWS:
        return []
    truth, outputs = evidence.contest.truth[rows], evidence.outputs[rows]
    losses = losses_of(evidence.loss, truth, outputs)
    # A few huge errors must not make a segment of wherever they happen to lie.
    capped = np.minimum(losses, np.quantile(losses, 0.99))
    columns = [cut(str(name), column) for name, column in evidence.train[evidence.columns].take(rows).items()]
    by_height = cut("", pd.Series(outputs.mean(axis=1))).codes
    usual = None if truth.probabilistic else _means(by_height, capped)[by_height]
    trust = np.sqrt(evidence.independent_share(rows))

    def expected(bins: Sequence[Bins]) -> Array:
        return _mixing(truth, bins) if usual is None else usual

    def surplus(bins: Sequence[Bins]) -> Array:
        expect = expected(bins)
        return np.asarray(capped - expect * capped.sum() / (expect.sum() or 1.0))

    def row(rule: Rule) -> dict[str, Any]:
        inside, expect = rule.inside, expected(rule.bins)
        raised, excess = (_times(capped, beside, inside) for beside in (np.ones(len(rows)), expect))
        clear = _contrast(surplus(rule.bins), inside) * trust >= SUSPECT
        natural = truth.probabilistic and rule.broad_band
        weighted = losses if truth.weights is None else losses * truth.weights
        return {
            "rule": rule.text,
            "columns": [bins.name for bins in rule.bins],
            "row_share": inside.mean(),
            "loss_share": weighted[inside].sum() / (weighted.sum() or 1.0),
            "ratio": _times(losses, np.ones(len(rows)), inside),
            "suspect": bool(clear and not natural and min(raised, excess) >= EXCESS[truth.probabilistic]),
        }

    unexpected = _strongest([_best_rule(bins, surplus([bins])) for bins in columns], 3)
    plain = _strongest([_best_rule(bins, capped) for bins in columns], most)
    suspects = []
    for rule in unexpected:
        choices = map(row, [*_narrowed(rule, columns, surplus(rule.bins)), rule])
        suspects += [found for found in choices if found["suspect"]][:1]
    beyond_chance = 1 + np.sqrt(2 * np.log(10 * max(len(columns), 1)))  # the best of that many rules, and one more
    listed, used = [], set[str]()
    for found in [*suspects, *(row(rule) for rule in plain if rule.strength * trust >= beyond_chance)]:
        if used.isdisjoint(found["columns"]):
            used.update(found["columns"])
            listed.append(found)
    return listed[:most]


def _best_rule(bins: Bins, values: Array, within: Array | None = None) -> Rule | None:
    """The rule whose rows' `values` stand furthest above the mean, in standard errors. It takes up to half the rows."""
    chosen = slice(None) if within is None else within
    counts = bins.rules @ np.bincount(bins.codes[chosen], minlength=bins.size)
    sums = bins.rules @ np.bincount(bins.codes[chosen], values[chosen], bins.size) - counts * values.mean()
    allowed = (counts >= FEWEST_ROWS) & (counts <= 0.55 * len(values))
    if not allowed.any() or not values.std():
        return None
    strengths = np.where(allowed, sums / np.sqrt(np.maximum(counts * (1 - counts / len(values)), 1)), -np.inf)
    rule = bins.rules[strengths.argmax()]
    inside = rule[bins.codes] if within is None else rule[bins.codes] & within
    middle = bins.ordered and not rule[[0, len(bins.marks) - 1, len(bins.marks)]].any()
    broad_band = middle and rule[bins.codes].mean() > 0.25
    return Rule((bins,), bins.describe(rule), inside, float(strengths.max() / values.std()), broad_band)


def _narrowed(rule: Rule, columns: Sequence[Bins], values: Array) -> list[Rule]:
    """The rule with a second condition, if one makes it clearly stronger."""
    if rule.strength < SUSPECT - 1:
        return []
    seconds = _strongest([_best_rule(bins, values, rule.inside) for bins in columns if bins not in rule.bins], 1)
    return [
        Rule(
            rule.bins + second.bins,
            f"{rule.text} and {second.text}",
            second.inside,
            second.strength,
            rule.broad_band or second.broad_band,
        )
        for second in seconds
        if second.strength > max(1.25 * rule.strength, rule.strength + 2)
    ]


def _strongest(rules: Sequence[Rule | None], most: int) -> list[Rule]:
    return sorted(filter(None, rules), key=lambda rule: -rule.strength)[:most]


def _means(codes: Array, values: Array) -> Array:
    return np.asarray(np.bincount(codes, values) / np.maximum(np.bincount(codes), 1))


def _mixing(truth: Truth, columns: Sequence[Bins]) -> Array:
    """(row,): the entropy of the classes in the row's bin, which is the loss of a model that knows only that."""
    cells = np.ravel_multi_index([bins.codes for bins in columns], [bins.size for bins in columns])
    size, classes = cells.max() + 1, len(truth.classes)
    entropy = np.zeros(size)
    for labels in truth.labels.T.astype(np.intp):
        counts = np.bincount(cells * classes + labels, minlength=size * classes).reshape(size, classes)
        rows = np.maximum(counts.sum(axis=1), 1)
        entropy -= (counts * np.log(np.maximum(counts, 1) / rows[:, None])).sum(axis=1) / rows
        entropy += np.maximum((counts > 0).sum(axis=1) - 1, 0) / (2 * rows)  # Miller and Madow's, for small bins
    return np.asarray(entropy[cells] / truth.labels.shape[1])


def _times(losses: Array, expected: Array, inside: Array) -> float:
    """Loss over expected loss inside, as a multiple of the same outside."""
    within, outside = (losses[rows].sum() / max(expected[rows].sum(), 1e-300) for rows in (inside, ~inside))
    return float(within / max(outside, 1e-6 * within, 1e-300))


def _contrast(values: Array, inside: Array) -> float:
    """Inside against outside, in standard errors. Losses are skewed, so the inside gets the larger variance."""
    within, outside = values[inside], values[~inside]
    variance = max(within.var(), values.var()) / len(within) + outside.var() / len(outside)
    return float((within.mean() - outside.mean()) / np.sqrt(variance or 1.0))
