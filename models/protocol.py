"""What every model family implements. A model knows how to fit and predict, and nothing of files or folds."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from oofstack.competition.arrays import Array
from oofstack.competition.errors import UserError, unknown

if TYPE_CHECKING:
    from optuna import Trial

Objective: TypeAlias = Literal["binary", "multiclass", "squared", "absolute", "ranking"]
State: TypeAlias = dict[str, Any]
"""A fitted model: arrays, bytes and JSON values, nested freely. Anything else gets pickled."""


@dataclass(frozen=True, eq=False)
class Matrix:
    values: Array
    """(row, column), float32, C order, finite or NaN. Categories are codes, the commonest level first; a missing or
    unseen level is NaN."""
    levels: tuple[int, ...]
    """For each column, its number of levels, or 0 if it is numeric."""
    offset: Array | None = None
    """(row, output): a parent's margins to start from. The runner adds them to what `predict` returns."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Array | slice) -> "Matrix":
        return Matrix(self.values[rows], self.levels, None if self.offset is None else self.offset[rows])

    @property
    def categorical(self) -> list[int]:
        return [column for column, levels in enumerate(self.levels) if levels]

    @property
    def numeric(self) -> list[int]:
        return [column for column, levels in enumerate(self.levels) if not levels]


@dataclass(frozen=True, eq=False)
class Examples:
    matrix: Matrix
    labels: Array
    """(row, target), float64: 0 or 1, a class's position, or a number that the runner has centred and scaled."""
    weights: Array | None = None
    """With a mean of one."""
    queries: Array | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Array | slice) -> "Examples":
        weights, queries = (None if values is None else values[rows] for values in (self.weights, self.queries))
        return Examples(self.matrix[rows], self.labels[rows], weights, queries)

    def target(self, index: int) -> "Examples":
        offset = None if self.matrix.offset is None else self.matrix.offset[:, [index]]
        return replace(self, matrix=replace(self.matrix, offset=offset), labels=self.labels[:, [index]])


@dataclass(frozen=True, eq=False)
class Fitting:
    """One fit. Some classes, or all but one, may be absent from the examples."""

    examples: Examples
    objective: Objective
    """A family with no ranking loss treats "ranking" as "squared"."""
    outputs: int
    settings: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    threads: int = 1
    rounds: int | None = None
    """For a staged model: stop after this many. None leaves it to the settings."""
    watch: Examples | None = None
    """Given to a staged model's pilot fit only, which records its loss on these rows and may stop once that rises."""
    device: str = "cpu"
    """Where to train. The state that comes of it predicts on the CPU."""

    def prior(self) -> Array:
        """(output,): the margins that ignore the columns."""
        labels, weights = self.examples.labels, self.examples.weights
        if self.objective == "multiclass":
            return np.asarray(np.log(np.bincount(labels[:, 0].astype(int), weights, self.outputs) + 0.5))
        mean = np.average(labels, axis=0, weights=weights)
        if self.objective != "binary":
            return np.asarray(mean)
        half = 0.5 / len(labels)
        return np.asarray(np.log((mean + half) / (1 - mean + half)))


class Model(ABC):
    """`fit` and `predict` are enough. The rest is optional."""

    several_targets = False
    """Whether one fit takes several targets. If not, the runner fits each in turn."""
    takes_offset = False

    @abstractmethod
    def fit(self, fitting: Fitting) -> State:
        """The same fitting must give the same state.

        A watched fit adds "curve": an array with the watched loss after each round, the first round first.
        """

    @abstractmethod
    def predict(self, state: State, matrix: Matrix, threads: int) -> Array:
        """(row, output) margins: logits for binary and multiclass objectives, else numbers."""

    def scales_target(self, settings: Mapping[str, Any]) -> bool:
        """Whether numeric labels should come centred and scaled. A Poisson loss, for one, needs them as they are."""
        return True

    def staged(self, settings: Mapping[str, Any]) -> bool:
        """Whether it learns in rounds whose number a pilot should settle."""
        return False

    def truncate(self, state: State, rounds: int) -> State:
        """A watched fit's state as it stood after `rounds`."""
        return state

    def setting_names(self) -> list[str]:
        return []

    def check(self, settings: Mapping[str, Any]) -> None:
        """Raise `UserError` for a setting that it does not have."""
        known = self.setting_names()
        for name in settings:
            if name not in known:
                raise unknown(f"{type(self).__name__} setting", name, known)

    def space(self, trial: "Trial") -> dict[str, Any]:
        """Settings worth tuning."""
        raise UserError(f"{type(self).__name__} has no tuning space of its own. Give one with --space or --grid.")

    def represent(self, state: State, matrix: Matrix, threads: int) -> Matrix:
        """The rows as the fitted model sees them, for another to learn from: leaves, or a hidden layer."""
        raise UserError(f"{type(self).__name__} offers no features to another member. A booster or an MLP does.")

    def contributions(self, state: State, matrix: Matrix) -> Array | None:
        """(row, output, column + 1): what each column adds to the margin, and last the bias. None if unknown."""
        return None

    def importance(self, state: State) -> Array | None:
        """(column,): how much the fit leans on each column, on any scale from zero up. None if unknown."""
        return None
