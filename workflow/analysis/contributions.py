"""A prediction as a sum of what each column adds, by the model's own account."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oofstack.analysis.cells import plain_cell
from oofstack.competition.arrays import Array
from oofstack.competition.truth import Truth
from oofstack.models import training
from oofstack.models.fold_steps import Predictor, View
from oofstack.models.protocol import Matrix, Model, State


def contributions(model: Model, state: State, matrix: Matrix) -> Array | None:
    """(row, output, column + 1), the baseline last: in logits, or on the target's scale. None if it cannot tell."""
    draws = []
    for draw in state["fits"]:
        targets = []
        for one in draw:
            parts = model.contributions(one["model"], Matrix(matrix.values, matrix.levels))
            if parts is None:
                return None
            targets.append(parts.astype(np.float64))
            targets[-1][:, :, -1] += one["shift"]
        draws.append(np.concatenate(targets, axis=1))
    mean = np.mean(draws, axis=0) * np.reshape(state["scale"], (-1, 1))
    mean[:, :, -1] += state["centre"]
    return np.asarray(mean)


def explain_row(view: View, task: Truth, model: State, predictor: Predictor, row: int) -> dict[str, Any]:
    """A step: one row's "outputs", and if the model can tell, its columns' "parts" (output, column + 1)."""
    rows, columns = np.array([row]), model["columns"]
    parts = None
    if predictor.parent is None or predictor.parent_gives == "margin":
        matrix = predictor.matrix(view, columns, rows, task, 1)
        parts = contributions(predictor.family.load(), model, matrix)
        if parts is not None and matrix.offset is not None:  # its baseline is its parent's margin
            start = training.model_margins(model, task, predictor.loss, matrix.offset)
            parts[:, :, -1] += start * model["scale"]
    found = {
        "outputs": predictor.outputs(view, model, rows, task, 1)[0],
        "parts": None if parts is None else parts[0],
        "columns": [
            (column["block"], column["name"], plain_cell(view["frames"][column["block"]][column["name"]].iloc[row]))
            for column in columns
        ],
    }
    return {"found": found}


def feature_table(
    accounts: Mapping[str, Sequence[Mapping[str, Any]]], output: int, most: int = 15
) -> list[dict[str, Any]]:
    """The columns that move one output most, then all others and the baseline, so that each member's sum is whole.

    `accounts` holds what `explain_row` found, for each member in each of its folds.
    """
    added: defaultdict[tuple[str, str], defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    values: dict[tuple[str, str], Any] = {}
    for member, folds in accounts.items():
        for account in folds:
            for (block, name, value), part in zip(account["columns"], account["parts"][output], strict=False):
                added[block, name][member] += part / len(folds)
                values.setdefault((block, name), value)
    ranked = sorted(added, key=lambda key: -sum(map(abs, added[key].values())))

    def row(name: str, block: str | None, value: Any, parts: Mapping[str, float]) -> dict[str, Any]:
        return {"feature": name, "block": block, "value": value} | {f"by {one}": parts.get(one) for one in accounts}

    rows = [row(name, block, values[block, name], added[block, name]) for block, name in ranked[:most]]
    if rest := ranked[most:]:
        parts = {member: sum(added[key][member] for key in rest) for member in accounts}
        rows.append(row(f"({len(rest):,} others)", None, None, parts))
    bases = {member: np.mean([one["parts"][output, -1] for one in folds]) for member, folds in accounts.items()}
    return [*rows, row("(baseline)", None, None, bases)]
