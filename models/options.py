"""Training options. They act on the fitting rows alone, never on validation rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from oofstack.competition.arrays import Array
from oofstack.competition.errors import UserError
from oofstack.competition.truth import Truth
from oofstack.models.protocol import Examples, Matrix


class TrainingOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    rounds: int | None = Field(default=None, ge=1)
    """A fixed number of rounds, in place of the one that a pilot settles."""
    balance: Literal["weights", "under", "over", "interpolate"] | None = None
    balance_ratio: float = Field(default=1.0, gt=0, le=1)
    """How large every class is made, at least, as a share of the largest."""
    class_weights: dict[str, float] = {}
    outliers: float = Field(default=0.0, ge=0, lt=0.5)
    """The share of each tail of a numeric target that counts as outlying."""
    rule: str | Callable[..., Any] | None = None
    """An expression over the raw columns and the target, or a function of them, that is true for outlying rows."""
    outlier_weight: float = Field(default=0.0, ge=0)
    target_transform: Literal["log1p", "sqrt", "asinh"] | None = None
    seeds: int = Field(default=1, ge=1)
    bagging: float = Field(default=1.0, gt=0, le=1)
    """The share of the fitting rows that each seed's fit draws."""
    refit: bool | Literal["half"] = False
    """Predict new rows from one fit on all rows, not from the folds' models; or half from each."""

    def check(self, truth: Truth) -> None:
        if (self.balance or self.class_weights) and not truth.probabilistic:
            raise UserError(f"`balance` and `class_weights` need classes, and this task is {truth.task}.")
        if (self.outliers or self.target_transform) and truth.task != "regression":
            raise UserError(f"`outliers` and `target_transform` need a numeric target, and this task is {truth.task}.")
        if self.target_transform in ("log1p", "sqrt") and truth.labels.min() < 0:
            raise UserError(f"The target has negative values, so {self.target_transform} cannot apply. Use asinh.")
        for name, weight in self.class_weights.items():
            if name not in truth.classes or weight <= 0:
                raise UserError(f"`class_weights` takes positive weights for the classes {', '.join(truth.classes)}.")


TRANSFORMS: dict[str | None, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
    None: (lambda values: values, lambda values: values),
    "log1p": (np.log1p, np.expm1),
    "sqrt": (np.sqrt, lambda values: np.square(np.maximum(values, 0))),
    "asinh": (np.arcsinh, np.sinh),
}


def outlying(labels: Array, share: float) -> Array:
    """(row,): whether any target lies in one of its tails."""
    low, high = np.quantile(labels, [share, 1 - share], axis=0)
    return np.asarray(((labels < low) | (labels > high)).any(axis=1))


def rebalance(examples: Examples, truth: Truth, options: TrainingOptions, seed: int) -> tuple[Examples, Array]:
    """One target's examples, reweighted or resampled by class, and the margins that restore the true prior."""
    size = len(truth.classes)

    def totals(of: Examples) -> Array:
        return np.bincount(of.labels[:, 0].astype(np.intp), of.weights, size).astype(np.float64)

    before = totals(examples)
    factors = np.array([options.class_weights.get(name, 1.0) for name in truth.classes])
    if options.balance == "weights":
        factors *= np.maximum(options.balance_ratio * before.max() / np.maximum(before, 1e-12), 1)
    elif options.balance and np.count_nonzero(before) > 1:
        examples = _resample(examples, options, seed)
    weights = factors[examples.labels[:, 0].astype(np.intp)] * (1 if examples.weights is None else examples.weights)
    examples = replace(examples, weights=weights / weights.mean())
    shift = np.log(np.divide(before, totals(examples), out=np.ones(size), where=before > 0))
    return examples, shift[1:] - shift[0] if truth.task == "binary" else shift


def _resample(examples: Examples, options: TrainingOptions, seed: int) -> Examples:
    from imblearn.over_sampling import RandomOverSampler
    from imblearn.under_sampling import RandomUnderSampler

    codes = examples.labels[:, 0].astype(np.intp)
    counts = {code: int(count) for code, count in enumerate(np.bincount(codes)) if count}
    if options.balance == "under":
        most = round(min(counts.values()) / options.balance_ratio)
        sampler = RandomUnderSampler(sampling_strategy={c: min(n, most) for c, n in counts.items()}, random_state=seed)
    else:
        least = round(max(counts.values()) * options.balance_ratio)
        wanted = {code: max(count, least) for code, count in counts.items()}
        if options.balance == "interpolate":
            return _interpolate(
                examples, {code: count for code, count in wanted.items() if 1 < counts[code] < count}, seed
            )
        sampler = RandomOverSampler(sampling_strategy=wanted, random_state=seed)
    sampler.fit_resample(np.zeros((len(codes), 1)), codes)
    return examples[np.sort(sampler.sample_indices_)]


def _interpolate(examples: Examples, wanted: dict[int, int], seed: int) -> Examples:
    """SMOTE on the numeric columns. A new row takes its categories, gaps and weight from the real row nearest to it."""
    from imblearn.over_sampling import SMOTE
    from sklearn.metrics import pairwise_distances_argmin

    matrix, codes = examples.matrix, examples.labels[:, 0].astype(np.intp)
    if not matrix.numeric:
        raise UserError('balance="interpolate" needs numeric columns. Use balance="over".')
    if not wanted:
        return examples
    numbers = np.ma.masked_invalid(matrix.values[:, matrix.numeric].astype(np.float64))
    centre, spread = numbers.mean(axis=0).filled(0), numbers.std(axis=0).filled(0) + 1e-12
    scaled = ((numbers - centre) / spread).filled(0)
    neighbours = min(5, *(int((codes == code).sum()) - 1 for code in wanted))
    made, made_codes = SMOTE(sampling_strategy=wanted, k_neighbors=neighbours, random_state=seed).fit_resample(
        scaled, codes
    )
    made, made_codes = made[len(codes) :], made_codes[len(codes) :]
    sources = np.empty(len(made), dtype=np.intp)
    for code in wanted:
        real = np.flatnonzero(codes == code)
        sources[made_codes == code] = real[pairwise_distances_argmin(made[made_codes == code], scaled[real])]
    grown = examples[np.append(np.arange(len(codes)), sources)]
    values = grown.matrix.values
    gaps = np.isnan(values[len(codes) :, matrix.numeric])
    values[len(codes) :, matrix.numeric] = np.where(gaps, np.nan, made * spread + centre)
    return replace(grown, matrix=Matrix(values, matrix.levels, grown.matrix.offset))
