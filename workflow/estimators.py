"""The whole pipeline as scikit-learn estimators."""

import io
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, check_X_y, validate_data

from oofstack.api import Competition
from oofstack.competition import extensions
from oofstack.competition.arrays import Array
from oofstack.competition.metrics import find_metric


class _Stack(BaseEstimator):  # type: ignore[misc]
    """Fitting runs in a temporary workspace, which the estimator then carries as `workspace_`, a zip in memory.

    `summary_` is what `oofstack run --json` prints. Blocks declared elsewhere in the process take no part.
    """

    def __init__(
        self,
        metric: str | None = None,
        models: Sequence[str] | None = None,
        folds: int = 5,
        budget: float | None = None,
        n_jobs: int | None = None,
        random_state: int = 0,
    ) -> None:
        self.metric, self.models, self.folds, self.budget = metric, models, folds, budget
        self.n_jobs, self.random_state = n_jobs, random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _rows(self, X: Any, *, reset: bool) -> pd.DataFrame:
        """A DataFrame keeps its categories, dates and text."""
        frame = (
            X
            if isinstance(X, pd.DataFrame)
            else pd.DataFrame(check_array(X, dtype=np.float64, ensure_all_finite="allow-nan"))
        )
        validate_data(self, X, reset=reset, skip_check_array=True)
        return frame.set_axis([f"x{index}" for index in range(frame.shape[1])], axis=1).reset_index(drop=True)

    def _labels(self, rows: pd.DataFrame, y: Any, *, numeric: bool) -> Array:
        return np.asarray(
            check_X_y(np.zeros((len(rows), 1)), y, y_numeric=numeric, ensure_min_samples=2, estimator=self)[1]
        )

    def _fit(self, rows: pd.DataFrame, labels: Array, **settings: Any) -> Self:
        settings |= {"target": "y", "id": "", "models": self.models, "budget": self.budget, "seed": self.random_state}
        archive = io.BytesIO()
        with tempfile.TemporaryDirectory() as folder, extensions.scope(inherit=False):
            competition = self._competition(folder, rows.assign(y=labels), folds=min(self.folds, len(rows)), **settings)
            self.summary_ = {
                key: value for key, value in competition.run().items() if key not in ("submission", "report")
            }
            competition.clean(everything=True)
            with zipfile.ZipFile(archive, "w") as packed:
                for path in Path(folder).rglob("*"):
                    packed.write(path, path.relative_to(folder))
        self.workspace_ = archive.getvalue()
        return self

    def _answers(self, X: Any) -> Array:
        check_is_fitted(self)
        rows = self._rows(X, reset=False)
        with tempfile.TemporaryDirectory() as folder, extensions.scope(inherit=False):
            zipfile.ZipFile(io.BytesIO(self.workspace_)).extractall(folder)
            return np.asarray(
                self._competition(folder).predict(rows).drop(columns="id", errors="ignore"), dtype=np.float64
            )

    def _competition(self, folder: str, rows: pd.DataFrame | None = None, **settings: Any) -> Competition:
        jobs = self.n_jobs if self.n_jobs and self.n_jobs > 0 else None
        return Competition(rows, workspace=folder, jobs=jobs, quiet=True, **settings)


class StackClassifier(ClassifierMixin, _Stack):  # type: ignore[misc]
    """`metric` is one that scores probabilities: "logloss" by default, or "auc", "brier" and the like."""

    def fit(self, X: Any, y: Any) -> Self:
        rows = self._rows(X, reset=True)
        labels = self._labels(rows, y, numeric=False)
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has only one class, and a classifier needs at least two.")
        if find_metric(self.metric or "logloss").takes not in ("probability", "score"):
            raise ValueError(f"The metric {self.metric!r} scores labels. Use one of probabilities, or Competition.")
        task = "binary" if len(self.classes_) == 2 else "multiclass"
        return self._fit(rows, codes, task=task, metric=self.metric or "logloss")

    def predict_proba(self, X: Any) -> Array:
        answers = self._answers(X)
        return np.hstack([1 - answers, answers]) if answers.shape[1] == 1 else answers

    def predict(self, X: Any) -> Array:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])


class StackRegressor(RegressorMixin, _Stack):  # type: ignore[misc]
    """`metric` is "rmse" by default."""

    def fit(self, X: Any, y: Any) -> Self:
        rows = self._rows(X, reset=True)
        labels = self._labels(rows, y, numeric=True).astype(np.float64)
        return self._fit(rows, labels, task="regression", metric=self.metric or "rmse")

    def predict(self, X: Any) -> Array:
        return self._answers(X)[:, 0]
