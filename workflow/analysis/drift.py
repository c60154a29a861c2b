"""Columns whose values differ between the training and the test rows."""

from typing import Any

import numpy as np
import pandas as pd

from oofstack.analysis.bins import cut
from oofstack.analysis.evidence import Evidence
from oofstack.competition.arrays import Array, sample_rows
from oofstack.features.builtin.columns import is_date, is_number
from oofstack.features.frames import stack

SUSPECT_DISTANCE, SUSPECT_ERRORS = 0.1, 4.5


def comparable(evidence: Evidence) -> list[str]:
    """Less the columns that are meant to differ: row counters, and those that the folds already keep apart."""
    settings, train = evidence.contest.settings, evidence.train
    apart = {settings.time, settings.group, settings.query, settings.period, settings.fold_column}
    return [
        name
        for name in evidence.columns
        if name not in apart and not _counts_rows(train[name]) and not (settings.time and is_date(train[name]))
    ]


def drift(evidence: Evidence, most: int = 8) -> list[dict[str, Any]]:
    """The columns that differ most. `distance` is the share of test rows that would have to change bins to match."""
    names = comparable(evidence)
    if evidence.test is None or not names:
        return []
    rows = evidence.sample(evidence.affordable // 2, scored=False)
    test_rows = sample_rows(len(evidence.test), evidence.affordable // 2, 0)
    both = stack([evidence.train[names].take(rows), evidence.test[names].iloc[test_rows]])
    trust = evidence.independent_share(rows)
    found = []
    for name, column in both.items():
        bins = cut(str(name), column)
        counts = np.stack([np.bincount(codes, minlength=bins.size) for codes in np.split(bins.codes, [len(rows)])])
        shares = counts / counts.sum(axis=1, keepdims=True)
        distance = np.abs(shares[1] - shares[0]).sum() / 2
        rule = bins.rules[np.abs(bins.rules @ (shares[1] - shares[0])).argmax()]
        found.append(
            {
                "column": name,
                "distance": distance,
                "rule": bins.describe(rule),
                "train": shares[0] @ rule,
                "test": shares[1] @ rule,
                "date": is_date(column),
                "suspect": distance >= SUSPECT_DISTANCE and _surprise(counts * trust) >= SUSPECT_ERRORS,
            }
        )
    found.sort(key=lambda row: (not row["suspect"], -row["distance"]))
    return [row for place, row in enumerate(found) if place < most or row["suspect"]]


def _counts_rows(column: pd.Series) -> bool:
    """Whole numbers that rise with every row, or that fill a range with each there once."""
    if not is_number(column) or column.dtype.kind not in "iu" or len(column) < 3:
        return False
    if column.is_monotonic_increasing:
        return bool(np.diff(column).all())
    return bool(len(column) <= int(column.max()) - int(column.min()) + 1 <= 2 * len(column) and column.is_unique)


def _surprise(counts: Array) -> float:
    """The chi-squared statistic of (side, bin) counts as a normal deviate, by Wilson and Hilferty's cube root."""
    counts = counts[:, counts.any(axis=0)]
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    freedom = max(counts.shape[1] - 1, 1)
    spread = 2 / (9 * freedom)
    return float((np.cbrt(((counts - expected) ** 2 / expected).sum() / freedom) - 1 + spread) / np.sqrt(spread))
