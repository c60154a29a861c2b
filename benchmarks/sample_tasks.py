"""Tasks that need no download: generated tables, and those that scikit-learn ships."""

import json
from pathlib import Path

import pandas as pd
from sklearn import datasets

from oofstack.demo import make_loans


def write_sample_tasks(root: Path) -> None:
    def table(rows: object, labels: object) -> pd.DataFrame:
        return pd.DataFrame(rows).add_prefix("x").assign(y=labels)

    digits = datasets.load_digits()
    tasks = {
        "loans": (make_loans(30_000).drop(columns="id").rename(columns={"default": "y"}), "binary", "auc"),
        "friedman": (table(*datasets.make_friedman1(15_000, noise=1.0, random_state=0)), "regression", "rmse"),
        "breast_cancer": (table(*datasets.load_breast_cancer(return_X_y=True)), "binary", "auc"),
        "diabetes": (table(*datasets.load_diabetes(return_X_y=True)), "regression", "rmse"),
        "digits": (table(digits.data, [f"d{label}" for label in digits.target]), "multiclass", "logloss"),
    }
    for name, (frame, task, metric) in tasks.items():
        frame = frame.sample(frac=1, random_state=0).reset_index(drop=True).reset_index(names="id")
        train, test = frame[: 2 * len(frame) // 3], frame[2 * len(frame) // 3 :]
        outputs = sorted(frame["y"].unique()) if task == "multiclass" else ["y"]
        files = {"train": train, "test": test.drop(columns="y"), "solution": test[["id", "y"]]}
        files["sample_submission"] = test[["id"]].assign(**dict.fromkeys(outputs, 0.5))
        (root / name).mkdir(parents=True, exist_ok=True)
        for stem, content in files.items():
            content.to_csv(root / name / f"{stem}.csv.gz", index=False)
        hints = {"dates": ["applied"]} if "applied" in frame else {}
        (root / name / "task.json").write_text(json.dumps({"target": "y", "task": task, "metric": metric, **hints}))
