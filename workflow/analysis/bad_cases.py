"""The rows with the largest out-of-fold loss."""

from typing import Any

import numpy as np

from oofstack.analysis.cells import plain_cell, spell_outputs, spell_truth
from oofstack.analysis.evidence import Evidence


def bad_cases(evidence: Evidence, most: int = 10) -> list[dict[str, Any]]:
    losses, contest = evidence.losses, evidence.contest
    worst = np.argpartition(-losses, min(most, len(losses)) - 1)[:most]
    worst = worst[np.lexsort((worst, -losses[worst]))]
    rows = evidence.scored[worst]
    table = evidence.train.take(rows).drop(columns=contest.id_column or [], errors="ignore")
    return [
        {
            "id": contest.train_ids[row],
            "truth": spell_truth(contest.truth, row),
            "predicted": spell_outputs(contest.truth, evidence.outputs[row]),
            "loss_share": loss / (losses.sum() or 1.0),
            "columns": dict(zip(table.columns, map(plain_cell, cells), strict=True)),
        }
        for row, loss, cells in zip(rows, losses[worst], table.to_numpy(dtype=object), strict=True)
    ]
