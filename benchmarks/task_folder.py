"""A benchmark's task: train, test, sample_submission and solution as .csv.gz, and task.json.

task.json has "target", "task" and "metric". For the peers alone it may have "dates", a list of columns, and "intcats",
which says that integers are categories. Both our environment and the peers' import this file.
"""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score

PUBLIC = ("train", "test", "sample_submission")


@dataclass(frozen=True)
class Task:
    folder: Path

    @cached_property
    def spec(self) -> dict[str, Any]:
        return json.loads((self.folder / "task.json").read_text())

    def read(self, name: str) -> pd.DataFrame:
        return pd.read_csv(self.folder / f"{name}.csv.gz")

    def copy_public_files(self, destination: Path) -> Path:
        destination.mkdir(parents=True)
        for name in PUBLIC:
            shutil.copy(self.folder / f"{name}.csv.gz", destination)
        return destination

    def frames(self, *, dates_as_numbers: bool) -> tuple[pd.DataFrame, pd.Series, pd.DataFrame]:
        """Training rows, their labels (logged for RMSLE) and test rows, typed with the task's hints."""
        train = self.read("train")
        labels = train.pop(self.spec["target"])
        rows = pd.concat([train, self.read("test")], ignore_index=True).drop(columns="id")
        for name, column in rows.items():
            if name in self.spec.get("dates", []):
                dates = pd.to_datetime(column, utc=True).dt.tz_convert(None)
                rows[name] = (dates - pd.Timestamp(0)).dt.total_seconds() if dates_as_numbers else dates
            elif self.spec.get("intcats") or not pd.api.types.is_numeric_dtype(column):
                rows[name] = column.astype("category")
        rows.columns = [f"column_{index}" for index in range(rows.shape[1])]
        return rows[: len(train)], np.log1p(labels) if self.spec["metric"] == "rmsle" else labels, rows[len(train) :]

    def submit(self, predicted: np.ndarray, destination: Path) -> None:
        """`predicted` are numbers as `frames` gave the labels, or a probability for each class in sorted order."""
        submission, predicted = self.read("sample_submission"), np.asarray(predicted, dtype=float)
        if self.spec["task"] == "multiclass":
            submission[sorted(submission.columns[1:])] = predicted
        else:
            last = predicted.reshape(len(submission), -1)[:, -1]
            submission[submission.columns[1]] = np.expm1(last).clip(0) if self.spec["metric"] == "rmsle" else last
        submission.to_csv(destination, index=False)

    def error(self, submission_file: Path) -> float:
        """1 - AUC, log loss, RMSE or RMSLE on the test rows."""
        return self._scorer(submission_file)(slice(None))

    def paired_stderr(self, first_file: Path, second_file: Path, draws: int = 200) -> float:
        """Of the difference between two submissions' errors, over bootstrap draws of the test rows."""
        first, second, rows = self._scorer(first_file), self._scorer(second_file), len(self.read("solution"))
        random = np.random.default_rng(0)
        drawn = (random.integers(0, rows, rows) for _ in range(draws))
        return float(np.std([first(taken) - second(taken) for taken in drawn], ddof=1))

    def _scorer(self, submission_file: Path) -> Callable[[np.ndarray | slice], float]:
        """The error on some of the test rows."""
        truth, values = self.read("solution")[self.spec["target"]], pd.read_csv(submission_file).drop(columns="id")
        if self.spec["metric"] == "logloss":
            codes = values.columns.get_indexer(truth.astype(str))
            chances, classes = values.div(values.sum(axis=1), axis=0).to_numpy(), range(values.shape[1])
            return lambda rows: float(log_loss(codes[rows], chances[rows], labels=classes))
        labels, answers = truth.to_numpy(), values.iloc[:, 0].to_numpy()
        if self.spec["metric"] == "auc":
            return lambda rows: float(1 - roc_auc_score(labels[rows], answers[rows]))
        scale = np.log1p if self.spec["metric"] == "rmsle" else np.asarray
        return lambda rows: float(np.sqrt(np.mean((scale(labels[rows]) - scale(answers[rows])) ** 2)))


def find_tasks(folder: Path, names: list[str]) -> list[Task]:
    return [Task(folder / name) for name in names or sorted(file.parent.name for file in folder.glob("*/task.json"))]


def geometric_mean(ratios: pd.Series) -> float:
    return float(np.exp(np.log(ratios.astype(float)).mean()))
