"""Validated rows that have a copy among the rows that their model was fitted on."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from oofstack.analysis.evidence import Evidence
from oofstack.competition.arrays import Array
from oofstack.competition.original import FLAG
from oofstack.features.frames import stack

SUSPECT_SHARE = 0.02
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def duplicates(evidence: Evidence) -> dict[str, Any]:
    """Copies are suspect only beyond those that shuffled columns have by chance, and those that the test rows have."""
    contest, train = evidence.contest, evidence.train
    names = [name for name in train if contest.kinds.get(name) != "id" and name != FLAG]
    columns = [_values(train[name]) for name in sorted(names, key=lambda name: train[name].dtype.kind != "f")]
    folds = [fold for fold in contest.plan.folds if fold.repeat == 0]
    validated = sum(len(fold.valid) for fold in folds)

    def across_folds(columns: Iterable[Array]) -> int:
        copies, count = _copies(columns, len(train)), 0
        for fold in folds:
            fitted = np.zeros(len(train) + 1, dtype=bool)
            fitted[copies[fold.fit[fold.fit < len(train)]]] = True
            fitted[-1] = False
            count += int(fitted[copies[fold.valid]].sum())
        return count

    found, chance, in_test = across_folds(columns), None, None
    if found >= max(SUSPECT_SHARE * validated, 5):
        random = np.random.default_rng(0)
        chance = across_folds(random.permutation(column) for column in columns) / validated
        if evidence.test is not None:
            both = stack([train[names], evidence.test[names]])
            copies = _copies((_values(column) for _, column in both.items()), len(both))
            ours, theirs = copies[: len(train)], copies[len(train) :]
            in_test = np.isin(theirs, ours[ours >= 0]).mean()
    suspect = chance is not None and found / validated > max(3 * chance, 1.5 * (in_test or 0)) + SUSPECT_SHARE
    return {"rows": found, "share": found / validated, "by_chance": chance, "in_test": in_test, "suspect": suspect}


def _values(column: pd.Series) -> Array:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return np.asarray(column.cat.codes)
    return np.asarray(column if column.dtype.kind in "biufM" else pd.factorize(column)[0])


def _copies(columns: Iterable[Array], count: int) -> Array:
    """(row,): a code that copies share, or -1. Rows drop out as soon as they are unique, which most soon are."""
    rows, keys = np.arange(count), np.zeros(count, dtype=np.uint64)
    for number, column in enumerate(columns, 1):
        keys = keys * _MIXER + pd.util.hash_array(column[rows])
        if number % 4 == 0:
            repeated = pd.Index(keys).duplicated(keep=False)
            rows, keys = rows[repeated], keys[repeated]
        if not len(rows):
            break
    copies = np.full(count, -1)
    copies[rows] = pd.factorize(keys)[0]
    return copies
