"""Adversarial validation: how well a booster tells the test rows from the training rows."""

from typing import Any

import numpy as np
import pandas as pd

from oofstack.competition.arrays import Array, deal, sample_rows
from oofstack.competition.formulas import auc
from oofstack.competition.truth import Truth
from oofstack.features.frames import stack
from oofstack.models.probe import probe

MOST_ROWS = 20_000
SUSPECT_AUC = 0.6


def tell_apart(
    train: pd.DataFrame, test: pd.DataFrame, columns: list[str], rows: int, group: str | None, seed: int
) -> dict[str, Any]:
    """A step. `rows` is how many of `train` are the competition's own. The probe is scored on a held-out half."""
    kept = list(dict.fromkeys([*columns, *([group] if group in train else [])]))
    sides = [side[kept].iloc[sample_rows(count, MOST_ROWS, seed)] for side, count in ((train, rows), (test, len(test)))]
    both = stack(sides)
    truth = Truth("binary", np.repeat([0.0, 1.0], [len(side) for side in sides])[:, None], classes=("train", "test"))
    # Groups stay whole, or the probe would learn which groups are on which side.
    units: Array = pd.factorize(both[group], use_na_sentinel=False)[0] if group in both else np.arange(len(both))
    held = deal(units, 2, seed) == 1
    probed = probe(both[columns], truth, (np.flatnonzero(~held), np.flatnonzero(held)), seed)
    score = auc(truth[held], truth.labels[held] - probed.residuals)
    counts = [len(np.unique(units[held & (truth.codes == side)])) for side in (0, 1)]
    stderr = np.sqrt(sum(1 / max(count, 1) for count in counts) / 12)  # of an AUC, where nothing differs
    leading = np.argsort(-probed.importances, kind="stable")[:8]
    found = {
        "auc": score,
        "stderr": stderr,
        "columns": [{"column": columns[index], "share": probed.importances[index]} for index in leading],
        "suspect": score >= max(SUSPECT_AUC, 0.5 + 4 * stderr),
    }
    return {"found": found}
