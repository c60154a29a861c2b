"""Columns, and ids, that give the target away.

Rows are put in a column's order. If the column settles the target, neighbours have the same one, so half the mean
squared step between neighbours estimates the variance that the column leaves. That finds any shape of dependence in
one sort, fits nothing, and does not credit a column for being unique.
"""

from typing import Any

import numpy as np
import pandas as pd

from oofstack.analysis.evidence import Evidence
from oofstack.competition.arrays import Array
from oofstack.features.builtin.columns import as_number, is_date, is_number

NEARLY_ALL = 0.95
MOST_OF_A_CLASS = 0.7
"""Enough for a class, where no other column explains half as much: a copy of the label with one in 12 wrong."""
ANY_IN_AN_ID = 0.1


def leaks(evidence: Evidence, most: int = 5) -> list[dict[str, Any]]:
    """The columns that explain most of the target alone, and every suspect one."""
    contest = evidence.contest
    rows = np.random.default_rng(0).permutation(evidence.sample(evidence.affordable, scored=False))  # breaks ties
    if len(rows) < 50:
        return []
    truth, units = contest.truth[rows], None if evidence.units is None else evidence.units[rows]
    # Ranks, so that a few huge values neither hide a leak nor make one.
    target = truth.labels if truth.probabilistic else pd.DataFrame(truth.labels).rank().to_numpy()
    ids = [name for name in evidence.train if contest.kinds.get(name) == "id"]
    shares = {
        str(name): _explained(column, target, truth.task == "multiclass", units)
        for name, column in evidence.train[[*evidence.columns, *ids]].take(rows).items()
    }
    ranked = sorted(shares, key=lambda name: -shares[name])
    # A rare class has few rows to go by.
    effective = len(rows) * min(4 * truth.dense.var(axis=0).max(), 1) if truth.probabilistic else len(rows)
    chance = 4.5 / np.sqrt(max(effective, 1))
    # Under time folds an id that counts rows follows any trend, and that is no secret.
    ids_are_blind = contest.plan.scheme.times is None and units is None

    def suspect(name: str) -> bool:
        others = (shares[other] for other in ranked if other != name)
        alone = truth.probabilistic and shares[name] >= max(MOST_OF_A_CLASS, 2 * next(others, 1.0))
        telling_id = name in ids and ids_are_blind and shares[name] >= ANY_IN_AN_ID
        return bool(shares[name] > min(chance, 0.99) and (shares[name] >= NEARLY_ALL or alone or telling_id))

    found: list[dict[str, Any]] = [
        {"column": name, "explained": shares[name], "id": name in ids, "suspect": suspect(name)} for name in ranked
    ]
    return [
        row for place, row in enumerate(found) if row["suspect"] or (place < most and row["explained"] > chance / 2)
    ]


def _explained(column: pd.Series, target: Array, classes: bool, units: Array | None) -> float:
    """The share of variance, for the target where it is largest. Neighbours from one group do not count."""
    order = np.argsort(_sort_key(column))
    before, after = order[:-1], order[1:]
    if units is not None:
        apart = units[before] != units[after]
        before, after = before[apart], after[apart]
    if len(before) < 30:
        return 0.0
    if classes:
        steps = (target[before] != target[after]).mean(axis=0)
        at_random = 1 - ((np.bincount(target[:, 0].astype(np.intp)) / len(target)) ** 2).sum(keepdims=True)
    else:
        steps, at_random = ((target[before] - target[after]) ** 2).mean(axis=0), 2 * target.var(axis=0)
    return float((1 - steps[at_random > 0] / at_random[at_random > 0]).max(initial=0.0))


def _sort_key(column: pd.Series) -> Array:
    if is_number(column) or is_date(column):
        return as_number(column)
    # By spelling, since the order in which levels first appear would follow a file that is sorted by its target.
    return np.asarray(pd.factorize(column.astype(object), sort=True)[0])
