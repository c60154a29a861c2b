"""pytabkit's RealMLP_TD on one task, with its own defaults. Runs in the peers' environment.

    python realmlp.py TASK_FOLDER SUBMISSION_FILE
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor


def main(task: Path, destination: Path) -> None:
    spec = json.loads((task / "task.json").read_text())
    train, test, submission = (pd.read_csv(task / f"{name}.csv.gz") for name in ("train", "test", "sample_submission"))
    target = train.pop(spec["target"])
    rows = pd.concat([train, test], ignore_index=True).drop(columns="id")
    for column in spec.get("dates", []):
        rows[column] = (pd.to_datetime(rows[column], utc=True) - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    for column in rows:
        if spec.get("intcats") or not pd.api.types.is_numeric_dtype(rows[column]):
            rows[column] = rows[column].astype("category")
        else:
            rows[column] = rows[column].fillna(rows[column].median())  # RealMLP refuses missing numbers
    train, test = rows[: len(train)], rows[len(train) :]
    options = {"device": "cpu", "n_threads": os.cpu_count(), "random_state": 0}
    if spec["task"] == "regression":
        logged = spec["metric"] == "rmsle"
        model = RealMLP_TD_Regressor(**options).fit(train, np.log1p(target) if logged else target)
        predicted = np.ravel(model.predict(test))
        submission.iloc[:, 1] = np.expm1(predicted).clip(0) if logged else predicted
    else:
        # Its authors advise these two settings for AUC and log loss.
        model = RealMLP_TD_Classifier(val_metric_name="cross_entropy", use_ls=False, **options).fit(train, target)
        predicted = pd.DataFrame(model.predict_proba(test).astype(float), columns=model.classes_)
        if spec["task"] == "binary":
            submission.iloc[:, 1] = predicted.iloc[:, 1]
        else:
            submission[list(predicted)] = predicted
    submission.to_csv(destination, index=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
