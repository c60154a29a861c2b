"""Members' out-of-fold predictions, lined up on the fold plan, and the samples that ensembles are fitted on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from oofstack.competition.arrays import Array
from oofstack.competition.errors import UserError, listing
from oofstack.competition.folds import Fold, FoldPlan
from oofstack.competition.losses import Loss
from oofstack.competition.predictions import Predictions, average_folds
from oofstack.competition.scoring import paired_stderr
from oofstack.competition.truth import Truth
from oofstack.ensembles.space import Space, within_queries
from oofstack.models.protocol import Matrix


@dataclass(frozen=True, eq=False)
class Sample:
    """The validation rows of some folds, one *part* after another. With repeats, a row is a *case* in each."""

    names: tuple[str, ...]
    margins: Array
    """(member, output, case)."""
    truth: Truth
    space: Space
    passthrough: Matrix | None
    cases: Array
    """(case,): repeat * rows + row."""
    folds: Sequence[Fold]
    feeds: Array
    """(part, part): whether the fold that validates the first part fits on the second."""

    @cached_property
    def parts(self) -> list[slice]:
        ends = np.cumsum([len(fold.valid) for fold in self.folds]).tolist()
        return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]

    @property
    def repeats(self) -> int:
        return len({fold.repeat for fold in self.folds})

    @property
    def judged(self) -> list[int]:
        """The parts that have others to be fitted on."""
        return [part for part, fed in enumerate(self.feeds) if fed.any()]

    def cases_of(self, parts: Array) -> Array:
        """Positions of the cases in a mask of parts."""
        return np.flatnonzero(np.repeat(parts, [len(fold.valid) for fold in self.folds]))

    def columns(self, cases: Array | slice) -> Matrix | None:
        return None if self.passthrough is None else self.passthrough[cases]

    def only(self, members: Array) -> "Sample":
        """With just the members in a mask."""
        if members.all():
            return self
        names = tuple(name for name, wanted in zip(self.names, members, strict=True) if wanted)
        return replace(self, names=names, margins=self.margins[members])

    def gain(self, differences: Sequence[float], *, overlap: bool = True) -> tuple[float, float]:
        """The mean of per-part differences and its paired standard error. Either is NaN where it cannot be told.

        Without the allowance for the `overlap` of the folds' fitting rows, the error is that of one repeat's mean.
        """
        values = np.array(differences, dtype=np.float64)
        known = values[np.isfinite(values)]
        mean = float(known.mean()) if len(known) else float("nan")
        if overlap or len(known) < 2:
            return mean, paired_stderr(values, self.folds)
        return mean, float(known.std(ddof=1) * np.sqrt(self.repeats / len(known)))


class Pool:
    """Members that have out-of-fold values, over the rows that all of them cover."""

    def __init__(
        self,
        members: Mapping[str, Predictions],
        truth: Truth,
        plan: FoldPlan,
        loss: Loss,
        passthrough: Matrix | None = None,
    ) -> None:
        self.truth, self.plan, self.passthrough = truth, plan, passthrough
        self.members = members
        self.oof: dict[str, Array] = {}
        """(repeat * row, output) by name."""
        self.mask = plan.mask.copy()
        for name, member in members.items():
            if member.oof is not None:
                oof = member.oof
                oof = oof if len(oof) == plan.repeats else oof[np.arange(plan.repeats) % len(oof)]
                self.mask &= np.isfinite(oof).all(axis=2)
                self.oof[name] = oof.reshape(-1, oof.shape[2])
        if not self.mask.any():
            raise UserError(f"No validated row has a prediction from each of {listing(self.oof)}. Leave some out.")
        self.folds = [_within(fold, self.mask[fold.repeat]) for fold in plan.second_level()]
        self.folds = [fold for fold in self.folds if len(fold.valid)]
        self.space = Space(truth.task, truth.targets, truth.classes, loss)
        self.space.scales.update(self._scales())

    def _scales(self) -> dict[str, float]:
        if self.truth.queries is None or self.truth.task != "ranking":
            return {}
        cases = np.flatnonzero(self.mask)
        queries = self.truth.queries[cases % self.plan.rows]
        spreads = {name: self.known(name).std() for name in self.members if name not in self.oof}
        spreads |= {name: within_queries(oof[cases, 0], queries).std() for name, oof in self.oof.items()}
        return {name: float(1 / spread) for name, spread in spreads.items() if spread > 0}

    @cached_property
    def _margins(self) -> dict[str, Array]:
        # Logits are only searched on here, and single precision halves the time and memory of that.
        kind = np.float32 if self.truth.probabilistic else np.float64
        return {name: np.ascontiguousarray(self.space.margins(oof, name), kind) for name, oof in self.oof.items()}

    def known(self, name: str) -> Array:
        """(row, output): all of a member's out-of-fold values, or its test values if it has none."""
        if name in self.oof:
            return np.asarray(self.oof[name][self.mask.ravel()])
        test = self.members[name].test
        assert test is not None
        return average_folds(self.space.loss, test)

    def cases(self, fold: Fold) -> Array:
        return np.asarray(fold.repeat * self.plan.rows + fold.valid)

    def values(self, names: Sequence[str], cases: Array) -> dict[str, Array]:
        """(case, output) by name."""
        return {name: self.oof[name].take(cases, axis=0) for name in names}

    def inner(self, outer: Fold) -> list[Fold]:
        """The plan's folds among the rows that `outer` fits on. Where only one is left, it is split within itself."""
        allowed = _mask(outer.fit, self.plan.rows)
        folds = [_within(fold, allowed) for fold in self.folds if fold.repeat == outer.repeat]
        folds = [fold for fold in folds if len(fold.valid)]
        if len(folds) != 1:
            return folds
        lone = FoldPlan(self.plan.rows, (replace(folds[0], repeat=0),), self.plan.scheme)
        return [replace(fold, repeat=outer.repeat) for fold in lone.second_level()]

    def sample(self, names: Sequence[str], folds: Sequence[Fold]) -> Sample:
        cases = np.concatenate([self.cases(fold) for fold in folds])
        rows = cases % self.plan.rows
        sources = [self._margins[name] for name in names]
        margins = np.empty((len(names), len(self.truth.outputs), len(cases)), sources[0].dtype if names else float)
        for source, destination in zip(sources, margins, strict=True):
            source.take(cases, axis=1, out=destination, mode="clip")
        feeds = np.zeros((len(folds), len(folds)), dtype=bool)
        for index, fold in enumerate(folds):
            fitted = _mask(fold.fit, self.plan.rows)
            # A gap in time cuts the end off the part before, which still counts.
            feeds[index] = [other.repeat == fold.repeat and fitted[other.valid].mean() > 0.5 for other in folds]
        passthrough = None if self.passthrough is None else self.passthrough[rows]
        return Sample(tuple(names), margins, self.truth[rows], self.space, passthrough, cases, folds, feeds)


def _mask(positions: Array, size: int) -> Array:
    mask = np.zeros(size, dtype=bool)
    mask[positions] = True
    return mask


def _within(fold: Fold, allowed: Array) -> Fold:
    return replace(fold, fit=fold.fit[allowed[fold.fit]], valid=fold.valid[allowed[fold.valid]])
