"""Each row's past: the rows of its key at strictly earlier times."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.api.indexers import BaseIndexer

from oofstack.competition.arrays import Array
from oofstack.competition.errors import UserError
from oofstack.features.builtin.columns import DAY, as_number, is_date
from oofstack.features.keys import KeyCoder


def key_codes(rows: pd.DataFrame, key: Sequence[str], coder: KeyCoder | None = None) -> Array:
    """A code per row. With no columns for a key, all rows share one."""
    return (coder or KeyCoder()).codes(rows, key, {}).astype(np.int64) if key else np.zeros(len(rows), dtype=np.int64)


def times_of(rows: pd.DataFrame, time: str | None) -> Array:
    if not time:
        raise UserError("A block that looks at earlier rows needs a time column. Name it with --time.")
    if time not in rows:
        raise UserError(f"A block that looks at earlier rows needs the time column {time!r}. Add it to its `columns`.")
    return as_number(rows[time])


def time_unit(column: pd.Series) -> float:
    """Spans between dates are told in days."""
    return DAY if is_date(column) else 1.0


class _Windows(BaseIndexer):  # type: ignore[misc]
    def get_window_bounds(
        self, num_values: int, min_periods: object, center: object, closed: object, step: object
    ) -> tuple[Array, Array]:
        return self.starts, self.ends


class Timeline:
    """A *moment* is a key at one time. Its rows have the same past, so their order in the table does not matter.

    A row with no time has no past, and is in no other row's.
    """

    def __init__(self, rows: pd.DataFrame, key: Sequence[str], time: str | None) -> None:
        times, codes = times_of(rows, time), key_codes(rows, key)
        timed = np.flatnonzero(~np.isnan(times))
        self._order = timed[np.lexsort((times[timed], codes[timed]))]
        times, codes = times[self._order], codes[self._order]
        new_key = np.diff(codes, prepend=-1) != 0
        new_moment = new_key | (np.diff(times, prepend=np.nan) != 0)
        self._moment, self._moment_of_row = np.cumsum(new_moment) - 1, np.full(len(rows), -1)
        self._moment_of_row[self._order] = self._moment
        self._starts = np.flatnonzero(new_moment)
        self._times, self._codes = times[self._starts], codes[self._starts]
        self._own = np.arange(len(self._starts))
        self._first = np.maximum.accumulate(np.where(new_key[self._starts], self._own, 0))
        """For each moment, the first of its key."""

    def count(self) -> Array:
        """How many earlier rows the key has."""
        return self._spread(self._starts - self._starts[self._first])

    def lags(self, values: Array, steps: Sequence[int]) -> list[Array]:
        """For each of `steps`, the mean at the key's moment that lies so many before the row's."""
        means = np.append(self._means(values), np.nan)
        return [self._spread(means[np.where(self._own - step < self._first, -1, self._own - step)]) for step in steps]

    def latest(self, values: Array) -> Array:
        """The mean at the key's last earlier moment that has a value."""
        return self._spread(
            pd.Series(self._means(values)).groupby(self._codes).ffill().groupby(self._codes).shift().to_numpy()
        )

    def moments_back(self, count: int) -> Array:
        """Windows of the last `count` moments, as the moment at which each opens."""
        return np.asarray(np.maximum(self._own - count, self._first))

    def time_back(self, span: float) -> Array:
        """Windows that open `span` before each moment, in seconds for dates."""
        levels = np.unique(self._times)
        offsets = self._first * len(levels)
        places = offsets + np.searchsorted(levels, self._times)
        return np.asarray(np.searchsorted(places, offsets + np.searchsorted(levels, self._times - span)))

    def rolling(self, values: Array, opens: Array, statistic: str) -> Array:
        """A statistic of the rows from each window's opening up to the row's own moment, which is left out."""
        first_rows = self._starts[self._moment]
        windows = _Windows(starts=self._starts[opens][self._moment], ends=first_rows)
        rolled = getattr(pd.Series(values[self._order]).rolling(windows, min_periods=0), statistic)().to_numpy()
        return self._spread(rolled[self._starts])

    def _means(self, values: Array) -> Array:
        """(moment,), with gaps left out."""
        ordered = values[self._order]
        known = ~np.isnan(ordered)
        with np.errstate(invalid="ignore"):
            return np.bincount(self._moment, np.where(known, ordered, 0)) / np.bincount(self._moment, known)

    def _spread(self, per_moment: Array) -> Array:
        return np.asarray(np.append(per_moment, np.nan)[self._moment_of_row])
