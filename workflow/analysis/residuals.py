"""Residuals of a numeric target, and how much of the squared error a few rows carry."""

from typing import Any

import numpy as np

from oofstack.analysis.evidence import Evidence
from oofstack.competition.losses import to_space

HUGE = 6.0
"""An outlier's error is this many times the 90th percentile's: ten standard deviations of normal noise."""
DRAWN = 700


def residuals(evidence: Evidence) -> dict[str, Any] | None:
    """Truth less prediction, in logs under RMSLE. Outliers count every target, and the plots show the first."""
    contest, rows = evidence.contest, evidence.scored
    if contest.truth.task not in ("regression", "ordinal"):
        return None
    truth = contest.truth[rows]
    predicted = to_space(evidence.loss, evidence.outputs[rows])
    errors = to_space(evidence.loss, truth.labels) - predicted
    sizes = (errors**2).mean(axis=1)
    shares = sizes if truth.weights is None else sizes * truth.weights
    shares = shares / (shares.sum() or 1.0)
    carried = np.cumsum(np.sort(shares)[::-1])
    counts = sorted({1, *(max(round(share * len(rows)), 1) for share in (0.001, 0.01, 0.05, 0.1))})
    huge = np.flatnonzero(sizes > HUGE**2 * np.quantile(sizes, 0.9))
    huge = huge[np.argsort(-sizes[huge], kind="stable")]
    drawn = np.union1d(np.searchsorted(rows, evidence.sample(DRAWN)), huge[:20])
    low, high = np.quantile(errors[:, 0], [0.005, 0.995])
    edges = np.linspace(low, high, 31)
    return {
        "target": truth.targets[0],
        "in_logs": evidence.loss == "squared_log",
        "predicted": predicted[drawn, 0],
        "residual": errors[drawn, 0],
        "histogram": {"centres": (edges[1:] + edges[:-1]) / 2, "rows": np.histogram(errors[:, 0], edges)[0]},
        "worst": [
            {"rows": count, "row_share": count / len(rows), "error_share": carried[count - 1]} for count in counts
        ],
        "outliers": {
            "rows": len(huge),
            "ids": contest.train_ids[rows[huge[:10]]].tolist(),
            "error_share": shares[huge].sum(),
            "suspect": len(rows) >= 50 and len(huge) <= max(10, 0.02 * len(rows)) and shares[huge].sum() >= 0.3,
        },
    }
