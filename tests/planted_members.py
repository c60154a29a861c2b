"""Simulated members whose worth is known, for any task."""

from dataclasses import dataclass

import numpy as np

from oofstack.competition.folds import Fold, FoldPlan, Scheme, forward_splits
from oofstack.competition.losses import from_margins
from oofstack.competition.predictions import Predictions
from oofstack.competition.truth import Truth

TASKS = {
    "binary": ("binary", 1),
    "multilabel": ("binary", 3),
    "multiclass": ("multiclass", 4),
    "regression": ("regression", 1),
    "multitarget": ("regression", 2),
    "ordinal": ("ordinal", 1),
    "ranking": ("ranking", 1),
}


def plain_folds(rows, count=5, repeats=1):
    folds = []
    for repeat in range(repeats):
        splits = Scheme().split(np.arange(rows), count, seed=repeat)
        folds += [Fold(f"{repeat}-{index}", repeat, *split) for index, split in enumerate(splits)]
    return FoldPlan(rows, tuple(folds))


def time_folds(rows, gap=0):
    times = np.arange(rows)
    folds = [Fold(str(index), 0, *split) for index, split in enumerate(forward_splits(times, 5, gap))]
    return FoldPlan(rows, tuple(folds), Scheme(times=times, gap=gap))


def hold_out(rows):
    return FoldPlan(rows, (Fold("hold-out", 0, np.arange(rows // 2), np.arange(rows // 2, rows)),))


def simulate(kind, rows, generator, shift=0.0):
    """The truth, and the margins (row, output) of the best possible model."""
    task, width = TASKS[kind]
    signal = 1.5 * generator.normal(size=(rows, width)) + shift
    targets = tuple(f"target{index}" for index in range(width))
    if task == "binary":
        labels = signal + generator.logistic(size=signal.shape) > 0
        return Truth(task, labels.astype(float), targets, ("no", "yes")), signal
    if task == "multiclass":
        labels = (signal + generator.gumbel(size=signal.shape)).argmax(axis=1)
        return Truth(task, labels[:, None].astype(float), classes=tuple("abcd")), signal
    labels = signal + generator.normal(size=signal.shape)
    if task == "regression":
        return Truth(task, labels + 10, targets), signal + 10
    labels, signal = np.clip(np.rint(labels / 2 + 2), 0, 4), signal / 2 + 2
    if task == "ordinal":
        return Truth(task, labels, classes=tuple("12345")), signal
    return Truth(task, labels, queries=np.arange(rows) // 6), signal


@dataclass
class Contest:
    """The first `plan.rows` rows are for training, and the others are fresh."""

    everything: Truth
    plan: FoldPlan
    margins: dict

    @property
    def truth(self):
        return self.everything[: self.plan.rows]

    @property
    def fresh_truth(self):
        return self.everything[self.plan.rows :]

    @property
    def fresh(self):
        return {name: from_margins(self.everything, own[self.plan.rows :]) for name, own in self.margins.items()}

    @property
    def members(self):
        members, fresh = {}, self.fresh
        for name, own in self.margins.items():
            oof = np.where(self.plan.mask[:, :, None], from_margins(self.everything, own[: self.plan.rows]), np.nan)
            members[name] = Predictions(oof, fresh[name][None], self.everything.outputs, "rows", self.plan.key)
        return members

    def fresh_error(self, metric, answers):
        return metric.error(metric.score(self.fresh_truth, answers))


def contest(kind, plan, *, noises=(0.5, 0.6, 0.9), fresh=600, seed=0, shift=0.0):
    """Members m0, m1, ... that are the best possible model plus independent noise."""
    generator = np.random.default_rng(seed)
    truth, signal = simulate(kind, plan.rows + fresh, generator, shift)
    margins = {f"m{index}": signal + noise * generator.normal(size=signal.shape) for index, noise in enumerate(noises)}
    return Contest(truth, plan, margins)
