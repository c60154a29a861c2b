"""Missing values, in the training and the test rows."""

from typing import Any

from oofstack.analysis.evidence import Evidence


def gaps(evidence: Evidence) -> list[dict[str, Any]]:
    """The share that is missing in each column that has gaps, the emptiest first."""
    rows = []
    for name, column in evidence.train.items():
        train = column.isna().to_numpy().mean()
        test = None if evidence.test is None else evidence.test[name].isna().to_numpy().mean()
        if train or test:
            rows.append({"column": name, "train": train, "test": test})
    return sorted(rows, key=lambda row: -max(row["train"], row["test"] or 0))
