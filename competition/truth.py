"""What predictions are scored against."""

from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

import numpy as np

from oofstack.competition.arrays import Array

Task: TypeAlias = Literal["binary", "multiclass", "regression", "ordinal", "ranking"]


@dataclass(frozen=True, eq=False)
class Truth:
    """Labels, and all else that a metric may read. Index it by positions or by a mask to take rows.

    A model's *outputs* are (row, output): a probability per target (binary) or per class (multiclass), and
    otherwise a number per target. Only binary and regression tasks have several targets.
    """

    task: Task
    labels: Array
    """(row, target), float64. For binary, multiclass and ordinal tasks, positions in `classes`."""
    targets: tuple[str, ...] = ("target",)
    classes: tuple[str, ...] = ()
    """As the data spells them: (negative, positive) if binary, in rising order if ordinal."""
    weights: Array | None = None
    queries: Array | None = None
    """An integer code per row, for ranking."""
    columns: dict[str, Array] = field(default_factory=dict)
    """The columns that the metric asked for."""

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Array | slice) -> "Truth":
        return replace(
            self,
            labels=self.labels[rows],
            weights=None if self.weights is None else self.weights[rows],
            queries=None if self.queries is None else self.queries[rows],
            columns={name: values[rows] for name, values in self.columns.items()},
        )

    @property
    def probabilistic(self) -> bool:
        """Whether outputs are probabilities."""
        return self.task in ("binary", "multiclass")

    @property
    def outputs(self) -> tuple[str, ...]:
        """A name for each output."""
        return self.classes if self.task == "multiclass" else self.targets

    @property
    def codes(self) -> Array:
        """(row,): each row's class, for a task with one target."""
        return self.labels[:, 0].astype(np.intp)

    @property
    def dense(self) -> Array:
        """(row, output): the outputs of a perfect model."""
        if self.task == "multiclass":
            return np.asarray(self.labels == np.arange(len(self.classes)), dtype=np.float64)
        return self.labels

    def mean(self, values: Array) -> Array:
        """The weighted mean of `values` over their first axis, the rows."""
        return np.asarray(np.average(values, axis=0, weights=self.weights))
