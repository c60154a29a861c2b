"""The one fold plan, which encoders, models, tuning, blends, stacks and intervals all follow."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from oofstack.competition.arrays import Array, Split, deal
from oofstack.competition.hashing import digest


@dataclass(frozen=True, eq=False)
class Fold:
    """Positions among the training rows, in rising order. Extra rows are in `fit` only."""

    name: str
    repeat: int
    fit: Array
    valid: Array


@dataclass(frozen=True, eq=False)
class Scheme:
    """What any split of the training rows must respect: groups stay whole, and time runs forward."""

    groups: Array | None = None
    """An integer code per training row."""
    times: Array | None = None
    """A number per training row, int64 or float64."""
    gap: float = 0
    """What must lie between the last fitted time and the first validated one, in the units of `times`."""

    def __getitem__(self, rows: Array) -> "Scheme":
        groups, times = (None if values is None else values[rows] for values in (self.groups, self.times))
        return Scheme(groups, times, self.gap)

    def deal(self, rows: Array, count: int, seed: int) -> Array:
        """(row,): a random one of `count` parts, with groups kept whole."""
        units = np.arange(len(rows)) if self.groups is None else np.unique(self.groups[rows], return_inverse=True)[1]
        return deal(units, count, seed)

    def split(self, rows: Array, count: int, seed: int) -> list[Split]:
        """Up to `count` inner splits of `rows`, as positions within `rows`. None has an empty side.

        Forward in time, the earliest rows are validated by no split. Otherwise each row is validated once.
        """
        if self.times is not None:
            splits = forward_splits(self.times[rows], count, self.gap)
        else:
            part = self.deal(rows, count, seed)
            splits = [(np.flatnonzero(part != index), np.flatnonzero(part == index)) for index in range(count)]
        return [(fit, valid) for fit, valid in splits if len(fit) and len(valid)]


def within(taken: Array, rows: Array) -> Array:
    """Where, in the sample `taken`, those of `rows` lie that it holds."""
    return np.flatnonzero(np.isin(taken, rows, kind="table"))


def forward_splits(times: Array, count: int, gap: float) -> list[Split]:
    """Cut time into `count + 1` spans of about equal rows. Each span but the first is fitted on what came before."""
    ordered = np.sort(times)
    starts = np.unique(ordered[np.arange(1, count + 1) * len(ordered) // (count + 1)]) if len(ordered) else ordered
    return [
        (np.flatnonzero(start - times > gap), np.flatnonzero((times >= start) & (end is None or times < end)))
        for start, end in pairwise([*starts, None])
    ]


@dataclass(frozen=True, eq=False)
class FoldPlan:
    rows: int
    """How many training rows there are, extra ones included."""
    folds: tuple[Fold, ...]
    """By repeat, and within a repeat from earliest to latest where time matters."""
    scheme: Scheme = Scheme()

    @property
    def repeats(self) -> int:
        return self.folds[-1].repeat + 1

    @cached_property
    def mask(self) -> Array:
        """(repeat, row): whether a fold validates the row."""
        mask = np.zeros((self.repeats, self.rows), dtype=bool)
        for fold in self.folds:
            mask[fold.repeat, fold.valid] = True
        return mask

    @cached_property
    def numbers(self) -> Array:
        """(repeat, row): which fold of its repeat validates the row, or -1."""
        numbers = np.full((self.repeats, self.rows), -1)
        for fold in self.folds:
            numbers[fold.repeat, fold.valid] = numbers[fold.repeat].max() + 1
        return numbers

    @cached_property
    def key(self) -> str:
        return digest(*(rows.astype(np.int64).tobytes() for fold in self.folds for rows in (fold.fit, fold.valid)))

    @cached_property
    def refit(self) -> Fold:
        """All rows to fit on, and none to validate."""
        return Fold("refit", 0, np.arange(self.rows), np.arange(0))

    @cached_property
    def needs_refit(self) -> bool:
        """Whether the folds' models all lack some rows (the newest, or a hold-out), so new rows need a refit."""
        fitted = np.zeros(self.rows, dtype=bool)
        for fold in self.folds:
            fitted[fold.fit] = True
        return not fitted.all()

    def covering(self, known: Array) -> list[Fold]:
        """The folds, less the validation rows that are not `known` (repeat, row), and less folds that have none."""
        folds = (fold for fold in self.folds if fold.repeat < len(known))
        narrowed = (replace(fold, valid=fold.valid[known[fold.repeat, fold.valid]]) for fold in folds)
        return [fold for fold in narrowed if len(fold.valid)]

    def second_level(self) -> list[Fold]:
        """The folds for whatever is fitted on out-of-fold predictions: the same ones, less rows that have none.

        The earliest of time folds then has nothing to fit on. A lone hold-out is split within itself.
        """
        folds = []
        for repeat in range(self.repeats):
            own = [fold for fold in self.folds if fold.repeat == repeat]
            if len(own) > 1:
                folds += [Fold(fold.name, repeat, fold.fit[self.mask[repeat, fold.fit]], fold.valid) for fold in own]
                continue
            held = own[0].valid
            parts = [(held[fit], held[valid]) for fit, valid in self.scheme.split(held, 5, seed=repeat)]
            rest = np.setdiff1d(held, np.concatenate([held[:0], *(valid for _, valid in parts)]))
            parts = [(held[:0], rest), *parts] if len(rest) else parts
            folds += [Fold(f"{own[0].name}.{index}", repeat, *part) for index, part in enumerate(parts)]
        return folds
