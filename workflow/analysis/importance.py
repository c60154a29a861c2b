"""What fitted models lean on: importance by column and by block, and the linear model's weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from oofstack.analysis.contributions import contributions
from oofstack.competition.arrays import Array, sample_rows
from oofstack.competition.folds import Fold
from oofstack.competition.truth import Truth
from oofstack.models.fold_steps import Predictor, View
from oofstack.models.protocol import State


def column_shares(model: State, predictor: Predictor) -> dict[str, Any]:
    """A step: each column's share of one fitted member's importance. Empty for a family that has no such measure."""
    family, columns = predictor.family.load(), model["columns"]
    measures = [family.importance(one["model"]) for one in model["fits"][0]]
    total = np.zeros(len(columns))
    for measure in measures:
        if measure is not None and measure.sum() > 0:
            known = measure[: len(columns)]
            total[: len(known)] += known / measure.sum() / len(measures)
    found = [(column["block"], column["name"], share) for column, share in zip(columns, total, strict=True) if share]
    return {"found": found}


def importance(shares: Mapping[str, list[tuple[str, str, float]]], weights: Mapping[str, float]) -> dict[str, Any]:
    """Members' shares, averaged by their weights in the ensemble, or equally if none of them has any."""
    members = [name for name, own in shares.items() if own]
    members = [name for name in members if weights[name]] or members
    total = sum(weights[name] or 1.0 for name in members)
    columns: dict[tuple[str, str], float] = {}
    blocks: dict[str, float] = {}
    for name in members:
        for block, column, share in shares[name]:
            part = share * (weights[name] or 1.0) / total
            columns[block, column] = columns.get((block, column), 0.0) + part
            blocks[block] = blocks.get(block, 0.0) + part
    return {
        "members": members,
        "columns": [
            {"column": column, "block": block, "share": columns[block, column]}
            for block, column in sorted(columns, key=lambda key: -columns[key])
        ],
        "blocks": [{"block": name, "share": blocks[name]} for name in sorted(blocks, key=lambda name: -blocks[name])],
    }


def linear_weights(view: View, task: Truth, fold: Fold, model: State, predictor: Predictor) -> dict[str, Any]:
    """A step: the terms that move the linear member's margin most, each for the output that it moves most.

    A number has several spline terms, so its weight is the slope of the line through their sum, per standard deviation
    of the column. A level's weight is its effect beside the average row's.
    """
    matrix = predictor.matrix(view, model["columns"], fold.fit[sample_rows(len(fold.fit), 1000, 0)], task, 1)
    parts = contributions(predictor.family.load(), model, matrix)
    assert parts is not None
    terms: list[tuple[str, Array, float]] = []
    for position, column in enumerate(model["columns"]):
        values, effects = matrix.values[:, position].astype(np.float64), parts[:, :, position]
        effects, known = effects - effects.mean(axis=0), ~np.isnan(values)
        if "levels" in column:
            for code, level in enumerate(column["levels"][:12]):
                if (rows := values == code).any():
                    terms.append((f"{column['name']} = {level}", effects[rows].mean(axis=0), np.sqrt(rows.mean())))
        elif known.any() and (spread := values[known].std()):
            standard = (values[known] - values[known].mean()) / spread
            terms.append((column["name"], standard @ effects[known] / known.sum(), 1.0))
    terms.sort(key=lambda term: -np.abs(term[1]).max() * term[2])
    found = [
        {"term": name, "output": task.outputs[np.abs(weights).argmax()], "weight": weights[np.abs(weights).argmax()]}
        for name, weights, _ in terms[:15]
    ]
    return {"found": sorted(found, key=lambda row: -abs(row["weight"]))}
