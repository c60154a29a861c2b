"""Others' predictions, matched to our rows by id and to our outputs by class."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from oofstack.competition.arrays import Array
from oofstack.competition.cells import from_frame, loosely
from oofstack.competition.contest import Contest
from oofstack.competition.errors import UserError, listing
from oofstack.competition.layout import match_outputs
from oofstack.competition.numerals import to_numbers
from oofstack.competition.reading import read_table

FOLD_NAMES = ("fold", "kfold", "folds")


class Outside:
    """One file, DataFrame or array. Without an id column, its rows must be ours in our order."""

    def __init__(self, source: Any, title: str, contest: Contest, ids: Array) -> None:
        self._contest, self._title = contest, source.name if isinstance(source, Path) else title
        table = _as_table(source, contest)
        id_column = _column(table, contest.settings.id or "id", "id")
        repeat = _column(table, "repeat")
        self.repeats = (
            np.zeros(len(table), dtype=np.intp) if repeat is None else pd.factorize(table[repeat], sort=True)[0]
        )
        self.rows = self._positions(table, id_column, ids)
        fold = _column(table, *FOLD_NAMES)
        self.folds = None if fold is None else table[fold]
        self.table = table.drop(columns=[name for name in (id_column, repeat, fold) if name is not None])
        self._ids = ids

    def outputs(self, needed: Array, labels: Array | None = None) -> Array:
        """(repeat, row, output). Each row in the mask `needed` must have a value."""
        truth = self._contest.truth
        columns = from_frame(self._title, self.table).columns
        numbers = pd.DataFrame({name: to_numbers(cells)[0] for name, cells in columns.items()}, dtype=np.float64)
        if labels is not None and numbers.shape[1] > len(truth.outputs):  # the true labels often come along
            echoes = [
                name
                for name in numbers
                if numbers[name].isna().all() or any(np.array_equal(numbers[name], own) for own in labels[self.rows].T)
            ]
            numbers = numbers.drop(columns=echoes)
        values = np.full((self.repeats.max(initial=0) + 1, len(self._ids), len(truth.outputs)), np.nan)
        values[self.repeats, self.rows] = numbers[self._columns(list(numbers))].to_numpy()
        lacking = needed & ~np.isfinite(values).all(axis=(0, 2))
        if lacking.any():
            raise UserError(
                f"{self._title} has no finite number for {lacking.sum()} rows, such as the id {self._ids[lacking][0]}."
            )
        if truth.probabilistic and (np.nanmin(values) < -1e-6 or np.nanmax(values) > 1 + 1e-6):
            raise UserError(f"{self._title} has values outside 0 to 1. This task needs probabilities.")
        if truth.task == "multiclass":
            if not np.allclose(values[:, needed].sum(axis=2), 1, atol=0.02):
                raise UserError(
                    f"The rows of {self._title} do not add up to 1. This task needs a probability per class."
                )
            values /= values.sum(axis=2, keepdims=True)
        return np.clip(values, 0, 1) if truth.probabilistic else values

    def on_our_folds(self, *, folds_only: bool = False) -> bool | None:
        """Whether it splits the rows as our plan does, however it numbers its folds. None if it does not say."""
        plan = self._contest.plan
        folds = self.table.iloc[:, -1] if self.folds is None and folds_only else self.folds
        if folds is None:
            return None
        if self.repeats.max() + 1 != plan.repeats:
            return False
        pairs = pd.DataFrame(
            {"repeat": self.repeats, "ours": plan.numbers[self.repeats, self.rows], "theirs": folds.to_numpy()}
        )
        pairs = pairs[pairs["ours"] >= 0].drop_duplicates()
        return not (pairs.duplicated(["repeat", "ours"]).any() or pairs.duplicated(["repeat", "theirs"]).any())

    def _positions(self, table: pd.DataFrame, id_column: str | None, ids: Array) -> Array:
        if id_column is None:
            if len(table) != len(ids):
                raise UserError(
                    f"{self._title} has {len(table)} rows and no id column, and there are {len(ids)} rows to match."
                )
            return np.arange(len(ids))
        theirs = table[id_column].astype(str).to_numpy()
        if np.array_equal(theirs, ids):
            return np.arange(len(ids))
        if not pd.Index(ids).is_unique or pd.DataFrame({"repeat": self.repeats, "id": theirs}).duplicated().any():
            raise UserError(f"The rows of {self._title} cannot be matched, since ids occur twice. Give each row once.")
        positions = pd.Index(ids).get_indexer(theirs)
        if (positions < 0).any():
            raise UserError(
                f"{self._title} has ids that these rows do not, such as {theirs[positions < 0][0]}. Check the file."
            )
        return np.asarray(positions)

    def _columns(self, names: list[str]) -> list[str]:
        truth = self._contest.truth
        unnamed = all(name.startswith("column ") for name in names)  # an array's, in the order of our classes
        if unnamed and len(names) == 2 and truth.task == "binary" and len(truth.targets) == 1:
            return names[1:]
        if len(names) == len(truth.outputs) and (unnamed or len(names) == 1):
            return names
        if matched := match_outputs(names, truth):
            return matched
        raise UserError(
            f"{self._title} has the columns {listing(names)}. It needs one each for {listing(truth.outputs)}, so named."
        )


def _as_table(source: Any, contest: Contest) -> pd.DataFrame:
    if isinstance(source, Path) and source.suffix != ".npy":
        return read_table(source, contest.settings)
    if isinstance(source, pd.Series | pd.DataFrame):
        return pd.DataFrame(source).reset_index(drop=source.index.name is None).rename(columns=str)
    try:
        values = np.load(source) if isinstance(source, Path) else np.asarray(source)
    except (ValueError, EOFError) as error:
        raise UserError(f"{source} is not an array of numbers, as numpy.save writes: {error}") from None
    return pd.DataFrame(values.reshape(len(values), -1)).add_prefix("column ")


def _column(table: pd.DataFrame, *names: str) -> str | None:
    return next((column for name in names for column in table if loosely(column) == loosely(name)), None)
