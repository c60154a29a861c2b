"""The diversity check: where each member errs, and how far members err together."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import combinations
from typing import Any

import numpy as np

from oofstack.competition.arrays import Array, sample_rows
from oofstack.competition.errors import UserError, unknown
from oofstack.competition.folds import FoldPlan
from oofstack.competition.losses import row_losses, to_space
from oofstack.competition.metrics import Metric
from oofstack.competition.predictions import Predictions
from oofstack.competition.truth import Truth
from oofstack.ensembles.pool import Pool
from oofstack.ensembles.space import Space, ranking_residuals

MOST_VALUES = 100_000
"""For each member. That many settle a correlation to its third decimal."""


@dataclass(frozen=True)
class Pair:
    a: str
    b: str
    error_correlation: float
    prediction_correlation: float
    curve_correlation: float


@dataclass(frozen=True)
class Diagnosis:
    pairs: list[Pair]
    curves: dict[str, list[float]]
    """Each member's mean loss in each bin."""
    bins: list[str]
    counts: list[int]
    """How many predictions lie behind each bin's point."""
    order: str
    """"target", "prediction" or "column"."""
    loss: str

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def diagnose(
    members: Mapping[str, Predictions],
    truth: Truth,
    plan: FoldPlan,
    metric: Metric,
    *,
    order: str | Array = "target",
    bins: int = 20,
) -> Diagnosis:
    """Error curves over rows in `order`: "target", "prediction", or a value for each training row.

    Members without out-of-fold values are left out. A correlation with something constant is given as 0.
    """
    if isinstance(order, str) and order not in ("target", "prediction"):
        raise unknown("order of rows", order, ("target", "prediction"))
    if bins < 1:
        raise UserError(f"An error curve needs at least one bin, not {bins}.")
    pool = Pool(members, truth, plan, metric.loss(truth))
    if not pool.oof:
        raise UserError("No member has out-of-fold predictions to diagnose. Train a model first.")
    space, cases = pool.space, spread_cases(pool, max(MOST_VALUES // len(truth.outputs), 10_000))
    rows = cases % plan.rows
    truth, values = truth[rows], pool.values(list(pool.oof), cases)
    errors = [residuals(space, truth, own, name) for name, own in values.items()]
    if space.loss == "ranking":
        losses = [error[:, 0] ** 2 for error in errors]
    else:
        losses = [row_losses(space.loss, truth, own) for own in values.values()]
    if isinstance(order, str):
        consensus = np.asarray(sum(values.values())) / len(values)
        codes, labels = (
            _by_target(truth, consensus, bins) if order == "target" else _cut(_height(truth, consensus), bins)
        )
    else:
        codes, labels = _by_column(np.asarray(order)[rows], bins)
    weights = np.ones(len(truth)) if truth.weights is None else truth.weights
    totals = np.maximum(np.bincount(codes, weights), 1e-300)
    curves = [np.bincount(codes, loss * weights) / totals for loss in losses]
    tables = (
        correlations(errors),
        correlations([to_space(space.loss, own) for own in values.values()]),
        correlations(curves),
    )
    names = list(values)
    pairs = [
        Pair(names[a], names[b], *(float(table[a, b]) for table in tables))
        for a, b in combinations(range(len(names)), 2)
    ]
    by_name = {name: curve.tolist() for name, curve in zip(names, curves, strict=True)}
    kind = order if isinstance(order, str) else "column"
    return Diagnosis(pairs, by_name, labels, np.bincount(codes).tolist(), kind, space.loss)


def spread_cases(pool: Pool, most: int) -> Array:
    """The pool's cases, or a fixed random choice of `most` of them. For ranking, of whole queries."""
    cases = np.flatnonzero(pool.mask)
    queries = None if pool.truth.queries is None else pool.truth.queries[cases % pool.plan.rows]
    return cases[sample_rows(len(cases), most, queries=queries)]


def residuals(space: Space, truth: Truth, outputs: Array, name: str) -> Array:
    """(row, output): signed errors."""
    if space.loss == "ranking" and truth.queries is not None:
        return ranking_residuals(space.margins(outputs, name)[0], truth.labels[:, 0], truth.queries)[:, None]
    return np.asarray(to_space(space.loss, outputs) - to_space(space.loss, truth.dense))


def correlations(arrays: Sequence[Array]) -> Array:
    """(array, array): Pearson's, with each column centred by itself."""
    flat = np.stack([(array - array.mean(axis=0)).ravel() for array in arrays]).astype(np.float64, copy=False)
    products = flat @ flat.T
    sizes = np.sqrt(np.diag(products))
    return np.asarray(np.clip(products / np.maximum(np.outer(sizes, sizes), 1e-300), -1, 1))


def _height(truth: Truth, outputs: Array) -> Array:
    """(row,): one number for a prediction, which for several classes is its confidence."""
    return np.asarray(outputs.max(axis=1) if truth.task == "multiclass" else outputs.mean(axis=1))


def _by_target(truth: Truth, consensus: Array, bins: int) -> tuple[Array, list[str]]:
    """A class alone would be a single point, so its rows are spread out by the members' mean prediction."""
    if not truth.classes or len(truth.targets) > 1:
        return _cut(truth.labels.mean(axis=1), bins)
    codes = np.zeros(len(truth), dtype=np.intp)
    labels: list[str] = []
    for position in np.unique(truth.codes):
        rows = truth.codes == position
        column = position if truth.task == "multiclass" else 0
        own, ranges = _cut(consensus[rows, column], max(bins // len(truth.classes), 1))
        codes[rows] = own + len(labels)
        labels += [truth.classes[position] + (f": {span}" if len(ranges) > 1 else "") for span in ranges]
    return codes, labels


def _by_column(values: Array, bins: int) -> tuple[Array, list[str]]:
    if values.dtype.kind in "biufM":
        missing = np.isnan(values)
        codes, labels = np.zeros(len(values), dtype=np.intp), list[str]()
        if not missing.all():
            codes[~missing], labels = _cut(values[~missing], bins)
        codes[missing] = len(labels)
        return codes, labels + ["missing"] * bool(missing.any())
    levels, codes, counts = np.unique(values.astype(str), return_inverse=True, return_counts=True)
    common = np.argsort(-counts, kind="stable")
    labels = levels[common].tolist()
    return np.minimum(np.argsort(common)[codes], bins - 1), labels if len(labels) <= bins else [
        *labels[: bins - 1],
        "others",
    ]


def _cut(values: Array, bins: int) -> tuple[Array, list[str]]:
    """Up to `bins` bins of about equal rows, none of them empty: each row's bin, and each bin's range in words."""
    ordered = np.sort(values)
    starts = np.unique(ordered)
    if len(starts) > bins:
        starts = np.unique(ordered[np.arange(bins) * len(ordered) // bins])
    ends = ordered[np.append(np.searchsorted(ordered, starts[1:]), len(ordered)) - 1]
    spelt = [(_spelt(low), _spelt(high)) for low, high in zip(starts, ends, strict=True)]
    return np.searchsorted(starts, values, side="right") - 1, [" to ".join(dict.fromkeys(pair)) for pair in spelt]


def _spelt(value: Any) -> str:
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto"))
    return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.3g}"
