"""The search for generated columns. It runs once per outer fold, and sees that fold's fitting rows alone."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from oofstack.competition.arrays import Split
from oofstack.competition.truth import Truth
from oofstack.features.block import built_in
from oofstack.features.builtin.found import ARITHMETIC, SEARCHED, Feature, Found, feature_name, with_days
from oofstack.features.builtin.target import TargetEncoding, encoding_name
from oofstack.features.probe import Probe

MOST_COLUMNS = 48
MOST_ENCODED = 100
PROBED_CELLS = 2_000_000
FEWEST_ROWS = 40


def search(
    rows: pd.DataFrame, truth: Truth, splits: Sequence[Split], seed: int, probe: Probe, params: Mapping[str, Any]
) -> dict[str, Any]:
    """Propose features of the columns that matter most, and keep those on which a quick booster leans."""
    if len(rows) < FEWEST_ROWS or not splits or not rows.shape[1]:
        return {"features": []}
    random = np.random.default_rng(seed)
    base = with_days(rows)
    # Under time folds the earliest rows have no encodings, so the probe learns from the others.
    usable = random.permutation(np.concatenate([valid for _, valid in splits]))

    def importances(frame: pd.DataFrame, column_share: float) -> pd.Series:
        sample = np.sort(usable[: PROBED_CELLS // max(frame.shape[1], 200) // min(len(truth.outputs), 3)])
        probed = probe(frame, truth, (sample, sample[:0]), seed, rounds=40, column_share=column_share)
        return pd.Series(probed.importances, frame.columns)

    ranked, keys = _rank(base, truth, splits, importances)
    proposed = propose(base, ranked, keys, len(truth.outputs))
    if not proposed:
        return {"features": []}
    made = Found(proposed).cross_fit(rows, truth, splits)
    strongest = base[[name for name in ranked[:40] if name not in made]]
    gains = importances(pd.concat([strongest, made], axis=1), 0.25)
    return {"features": _keep(proposed, gains, truth, params.get("most", MOST_COLUMNS))}


def _rank(
    rows: pd.DataFrame, truth: Truth, splits: Sequence[Split], importances: Callable[[pd.DataFrame, float], pd.Series]
) -> tuple[list[str], list[str]]:
    """The columns that matter, most first, and those of them that can be keys: any whose values repeat.

    A booster overlooks a column of many rare levels, and reads integer codes as amounts. So such columns are judged
    with their target encodings beside them.
    """
    whole = rows.select_dtypes(exclude="floating").columns[:MOST_ENCODED]
    coded = [name for name in whole if 10 < rows[name].nunique() <= len(rows) / 2]
    first = Truth("regression", truth.dense[:, :1]) if len(truth.outputs) > 1 else truth
    encoded = TargetEncoding().cross_fit(rows[coded], first, splits)
    gains = importances(pd.concat([rows, encoded.drop(columns=rows.columns, errors="ignore")], axis=1), 0.5)
    gains[coded] += gains[list(encoded)].to_numpy()
    gains = gains[: rows.shape[1]].sort_values(ascending=False, kind="stable")
    ranked = list(gains.index[gains > 0][:60])
    return ranked, [name for name in ranked if 1 < rows[name].nunique() <= len(rows) / 2]


def propose(rows: pd.DataFrame, ranked: list[str], keys: list[str], outputs: int) -> list[Feature]:
    distinct = rows[ranked].nunique()
    amounts = [name for name in ranked if distinct[name] > 6 and rows[name].dtype != "category"][:9]
    singles, pairs, triples = (24, 10, 7) if outputs == 1 else (12, 6, 0) if outputs <= 10 else (4, 0, 0)
    crosses = [
        *((key,) for key in keys[:singles] if distinct[key] > 2),
        *combinations(keys[:pairs], 2),
        *combinations(keys[:triples], 3),
    ]
    return [
        *(("target", *cross) for cross in crosses if outputs <= 30),
        *(("count", *cross) for cross in crosses if len(cross) < 3),
        *((operation, *pair) for pair in combinations(amounts, 2) for operation in ARITHMETIC),
        *(
            (kind, value, key)
            for value in amounts[:4]
            for key in keys[:4]
            if key != value
            for kind in ("mean", "offset")
        ),
    ]


def _keep(proposed: list[Feature], gains: pd.Series, truth: Truth, most: int) -> list[Feature]:
    """The features with the most gain per column, up to `most` columns."""

    def columns(feature: Feature) -> list[str]:
        if feature[0] == "target" and len(truth.outputs) > 1:
            return [encoding_name(feature[1:], output) for output in truth.outputs]
        return [feature_name(feature)]

    share = gains.to_dict()
    worth = {feature: float(np.mean([share[name] for name in columns(feature)])) for feature in proposed}
    kept = []
    for feature in sorted(proposed, key=lambda feature: -worth[feature]):
        if worth[feature] > 0 and len(columns(feature)) <= most:
            kept.append(feature)
            most -= len(columns(feature))
    return kept


@built_in("search", columns=SEARCHED, needs=["dates"], supervised=True, planner=search)
class Search(Found):
    """Ratios, crosses and group statistics that help, up to `most` columns of them."""

    def __init__(self, features: Sequence[Sequence[str]] = (), most: int = MOST_COLUMNS) -> None:
        super().__init__(features)
