"""Choosing among columns: by a filter, or by a model. The block `selected` does so within each outer fold."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from oofstack.competition.arrays import Array, Split, sample_rows
from oofstack.competition.errors import UserError, unknown
from oofstack.competition.truth import Truth
from oofstack.features.block import KEYS, built_in
from oofstack.features.builtin.columns import Standardiser, chosen, is_number
from oofstack.features.dependence import bin_codes, explained_share, mutual_information
from oofstack.features.means import KeyMeans
from oofstack.features.probe import Probe

MAX_ROWS = 50_000
NEAR_DUPLICATE = 0.99
SHUFFLES = 3


@dataclass(frozen=True)
class _Evidence:
    frame: pd.DataFrame
    truth: Truth
    splits: Sequence[Split]
    seed: int
    probe: Probe

    def sampled(self) -> tuple[pd.DataFrame, Truth]:
        taken = sample_rows(len(self.frame), MAX_ROWS, self.seed)
        return self.frame.iloc[taken], self.truth[taken]

    def importances(self, frame: pd.DataFrame, attempt: int) -> Array:
        split = self.splits[-1 - attempt % len(self.splits)]
        return self.probe(frame, self.truth, split, self.seed + attempt).importances


def _standardised(frame: pd.DataFrame) -> Array:
    return Standardiser(frame, limit=np.inf)(frame)


def _correlation(evidence: _Evidence) -> Array:
    """A number's strongest correlation with an output. For a category, the correlation ratio."""
    frame, truth = evidence.sampled()
    numbers = frame[[name for name, column in frame.items() if is_number(column)]]
    targets = _standardised(pd.DataFrame(truth.dense))
    scores = dict(zip(numbers, np.abs(_standardised(numbers).T @ targets).max(axis=1) / len(frame), strict=True))
    for name in frame.columns.drop(numbers.columns):
        scores[name] = max(explained_share(bin_codes(frame[name]), targets), 0) ** 0.5
    return np.array([scores[name] for name in frame])


def _mutual_information(evidence: _Evidence) -> Array:
    """Less that with shuffled targets, which is large for a column of many levels."""
    frame, truth = evidence.sampled()
    targets = [truth.codes] if truth.task == "multiclass" else [bin_codes(pd.Series(own), 8) for own in truth.labels.T]
    order = np.random.default_rng(evidence.seed).permutation(len(frame))
    columns = (bin_codes(column) for _, column in frame.items())
    return np.array(
        [
            sum(mutual_information(codes, own) - mutual_information(codes, own[order]) for own in targets)
            for codes in columns
        ]
    )


def _duplicates(evidence: _Evidence) -> Array:
    """1 for a column that varies and says what no earlier one does, else 0. It reads no labels."""
    frame, _ = evidence.sampled()
    numbers = [name for name, column in frame.items() if is_number(column)]
    scaled = _standardised(frame[numbers].rank().fillna(0))
    alike = pd.DataFrame(np.abs(scaled.T @ scaled) / len(frame), index=numbers, columns=numbers)
    codes = {name: bin_codes(column) for name, column in frame.items() if name not in alike}
    entropies = {name: mutual_information(own, own) for name, own in codes.items()}

    def likeness(name: str, kept: list[str]) -> float:
        if name in alike:
            return float(alike[name].reindex(kept).max())
        others = [other for other in kept if other in codes]
        shares = [
            mutual_information(codes[name], codes[other]) / max(entropies[name], entropies[other]) for other in others
        ]
        return max(shares, default=0.0)

    kept: list[str] = []
    for name, column in frame.items():
        if column.nunique(dropna=False) > 1 and not likeness(name, kept) >= NEAR_DUPLICATE:
            kept.append(name)
    return np.asarray(frame.columns.isin(kept), dtype=np.float64)


def _l1(evidence: _Evidence) -> Array:
    """Weights in a lasso whose penalty the splits choose. A category enters as its out-of-fold mean target."""
    from sklearn.linear_model import LassoCV

    frame, scores = evidence.frame, np.zeros(evidence.frame.shape[1])
    codes = {name: bin_codes(column) for name, column in frame.items() if not is_number(column)}
    for target in evidence.truth.dense.T:
        means = KeyMeans(target[:, None], evidence.splits)
        encoded = frame.assign(**{name: means.nested(own, own.max() + 1, 10.0)[1][0] for name, own in codes.items()})
        if target.std() > 0:
            lasso = LassoCV(eps=0.01, tol=1e-3, cv=evidence.splits)
            scores += np.abs(lasso.fit(Standardiser(encoded)(encoded), target / target.std()).coef_)
    return scores


def _gain(evidence: _Evidence) -> Array:
    return np.asarray(np.mean([evidence.importances(evidence.frame, attempt) for attempt in range(2)], axis=0))


def _shuffled(evidence: _Evidence) -> Array:
    """Gain beyond that of the column's own shuffled copy, at its best over a few fits."""
    frame, random = evidence.frame, np.random.default_rng(evidence.seed)
    gains = []
    for attempt in range(SHUFFLES):
        copies = frame.iloc[random.permutation(len(frame))].set_axis(frame.index)
        both = pd.concat([frame, copies], axis=1).set_axis(list(map(str, range(2 * frame.shape[1]))), axis=1)
        gains.append(evidence.importances(both, attempt).reshape(2, -1))
    real, chance = np.stack(gains, axis=1)
    # One copy is a noisy measure of chance, so a column must also beat nine in ten of all the copies.
    return np.asarray(real.mean(axis=0) - np.maximum(chance.max(axis=0), np.quantile(chance, 0.9)))


METHODS: dict[str, Callable[[_Evidence], Array]] = {
    "correlation": _correlation,
    "mutual_information": _mutual_information,
    "duplicates": _duplicates,
    "l1": _l1,
    "gain": _gain,
    "shuffled": _shuffled,
}
"""Each gives a score per column. One of zero or less speaks against the column."""

RANKINGS = ("correlation", "mutual_information", "gain")
"""The methods that put columns in order, but find no point at which to stop."""


def select_columns(
    frame: pd.DataFrame,
    truth: Truth,
    splits: Sequence[Split],
    seed: int,
    *,
    method: str,
    keep: float | None = None,
    probe: Probe,
) -> list[str]:
    """The columns to keep, the best first, and always at least one. `splits` are splits of the frame's own rows.

    `keep` is the most to keep: a number, or a share below 1. Without it, a method that only ranks keeps half.
    """
    if method not in METHODS:
        raise unknown("method of selection", method, METHODS)
    if keep is None:
        keep = 0.5 if method in RANKINGS else frame.shape[1]
    elif not isinstance(keep, int | float) or keep <= 0:
        raise UserError(f"`keep` is {keep!r}. Give a number of columns, or a share between 0 and 1.")
    if not frame.shape[1]:
        return []
    if not splits and method in ("l1", "gain", "shuffled"):
        raise UserError("There are too few rows, groups or times to select by a model. Use method='correlation'.")
    scores = METHODS[method](_Evidence(frame, truth, splits, seed, probe))
    count = round(keep * len(scores)) if keep < 1 else int(keep)
    if method not in RANKINGS:
        count = min(count, int((scores > 0).sum()))
    return list(frame.columns[np.argsort(-scores, kind="stable")[: max(count, 1)]])


def _choose(
    rows: pd.DataFrame, truth: Truth, splits: Sequence[Split], seed: int, probe: Probe, params: Mapping[str, Any]
) -> dict[str, Any]:
    asked = Selected(**params)
    if asked.chosen is not None:
        return {}
    return {"chosen": select_columns(rows, truth, splits, seed, method=asked.method, keep=asked.keep, probe=probe)}


@built_in("selected", columns=KEYS, planner=_choose)
@dataclass
class Selected:
    """Those of the raw columns, and of the blocks that it `needs`, that each fold's fitting rows speak for."""

    method: str = "shuffled"
    keep: float | None = None
    chosen: Sequence[str] | None = None

    def fit(self, rows: pd.DataFrame, y: object = None) -> Self:
        return self

    def transform(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows[chosen("column", self.chosen or (), rows.columns)]
