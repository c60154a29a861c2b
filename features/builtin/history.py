"""Lags, rolling windows and earlier targets within a key. Only strictly earlier times count."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from oofstack.competition.arrays import Array
from oofstack.competition.errors import UserError
from oofstack.competition.truth import Truth
from oofstack.features.block import built_in
from oofstack.features.builtin.columns import Names, as_number, chosen, framed, is_date, per_output, value_columns
from oofstack.features.builtin.timeline import Timeline, key_codes, time_unit, times_of
from oofstack.features.keys import KeyCoder

STATISTICS = ("mean", "sum", "min", "max", "std", "median", "count")


def _within(key: Sequence[str]) -> str:
    return f" by {' & '.join(key)}" if key else ""


def _steps(count: object) -> int:
    if not isinstance(count, int) or count < 1:
        raise UserError(f"A lag or window of {count!r} does not look backwards. Give a whole number from 1 up.")
    return count


@built_in("lags", scope="table")
def lags(
    rows: pd.DataFrame,
    values: Names | None = None,
    by: Names = (),
    steps: int | Sequence[int] = (1, 2),
    most: int = 20,
    time: str | None = None,
    id_column: str | None = None,
) -> pd.DataFrame:
    """Values at the key's earlier times, the change since the last of them, and how long ago that was."""
    key = chosen("column", by, rows.columns)
    back = [_steps(step) for step in (steps if isinstance(steps, Sequence) else [steps])]
    timeline, times = Timeline(rows, key, time), times_of(rows, time)
    made = {f"time since last row{_within(key)}": (times - timeline.lags(times, [1])[0]) / time_unit(rows[time])}
    for name in value_columns(rows, values, [*key, time, id_column], most):
        own = as_number(rows[name])
        last, *earlier = timeline.lags(own, [1, *back])
        made |= {f"{name} {step} back{_within(key)}": lagged for step, lagged in zip(back, earlier, strict=True)}
        made[f"change in {name}{_within(key)}"] = own - last
    return framed(made, rows)


@built_in("rolling", scope="table")
def rolling(
    rows: pd.DataFrame,
    values: Names | None = None,
    by: Names = (),
    windows: int | str | Sequence[int | str] = (3, 10),
    statistics: Names = ("mean", "std"),
    most: int = 20,
    time: str | None = None,
    id_column: str | None = None,
) -> pd.DataFrame:
    """Statistics over the key's last few times, or over a span such as "7D", up to but not including the row's."""
    key = chosen("column", by, rows.columns)
    timeline, made = Timeline(rows, key, time), {}
    for window in [windows] if isinstance(windows, int | str) else windows:
        opens = _opens(timeline, window, rows[time])
        for name in value_columns(rows, values, [*key, time, id_column], most):
            for statistic in chosen("statistic", statistics, STATISTICS):
                title = f"{statistic} of {name} over last {window}{_within(key)}"
                made[title] = timeline.rolling(as_number(rows[name]), opens, statistic)
    return framed(made, rows)


def _opens(timeline: Timeline, window: int | str, times: pd.Series) -> Array:
    if not isinstance(window, str):
        return timeline.moments_back(_steps(window))
    span = pd.to_timedelta(window, errors="coerce")
    if not is_date(times) or not span > pd.Timedelta(0):
        raise UserError(f"The window {window!r} must be a number of steps or, if time is a date, a span such as '7D'.")
    return timeline.time_back(span.total_seconds())


@built_in("earlier_targets", supervised=True)
@dataclass
class EarlierTargets:
    """The key's last known target, the mean of all its earlier ones, their number, and how old the last one is."""

    by: Names = ()
    time: str | None = None

    takes_truth = True

    def fit(self, rows: pd.DataFrame, truth: Truth) -> Self:
        self.key, self.coder, self.outputs = chosen("column", self.by, rows.columns), KeyCoder(), truth.outputs
        places = self._places(rows)
        sums = pd.DataFrame(np.column_stack([truth.dense, np.ones(len(truth))]))
        sums = sums.groupby([places["time"], places["key"]]).sum()
        running, last = sums.groupby("key").cumsum().to_numpy(), sums.to_numpy()
        self.moments = sums.index.to_frame(index=False).assign(moment=np.arange(len(sums)))
        known = [last[:, :-1] / last[:, -1:], running[:, :-1] / running[:, -1:], running[:, -1], self.moments["time"]]
        self.known = np.pad(np.column_stack(known), ((0, 1), (0, 0)), constant_values=np.nan)
        """(moment, value). The last line is for rows with no earlier moment."""
        return self

    def transform(self, rows: pd.DataFrame) -> pd.DataFrame:
        places = self._places(rows)
        ordered = places.dropna().sort_values("time")
        matched = pd.merge_asof(ordered, self.moments, on="time", by="key", allow_exact_matches=False)
        moments = np.full(len(rows), -1)
        moments[ordered.index] = matched["moment"].fillna(-1)
        known = self.known[moments]
        known[:, -2] = np.nan_to_num(known[:, -2])
        known[:, -1] = (places["time"] - known[:, -1]) / time_unit(rows[self.time])
        within = _within(self.key)
        names = [
            *per_output(f"last target{within}", self.outputs),
            *per_output(f"mean earlier target{within}", self.outputs),
            f"earlier targets{within}",
            f"time since last target{within}",
        ]
        return pd.DataFrame(known, index=rows.index, columns=names)

    def _places(self, rows: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame({"time": times_of(rows, self.time), "key": key_codes(rows, self.key, self.coder)})
