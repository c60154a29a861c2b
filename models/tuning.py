"""Tuning on Optuna, and picking among its trials without flattering the score."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, TypeAlias

import numpy as np
import optuna

from oofstack.competition.arrays import Array
from oofstack.competition.contest import Contest
from oofstack.competition.coordinator import Coordinator, StepError
from oofstack.competition.errors import UserError
from oofstack.competition.folds import Fold
from oofstack.competition.losses import row_losses
from oofstack.models.runner import Runner

Space: TypeAlias = Callable[[optuna.Trial], Mapping[str, Any]]

AT_ONCE = 4
"""Trials are proposed this many at a time, whatever the number of cores, so that a study repeats."""


@dataclass(eq=False)
class Trial:
    number: int
    settings: dict[str, Any]
    runner: Runner
    errors: list[float]
    """For each fold that it has got through."""
    oof: Array | None = None
    """(repeat, row, output), once it has got through them all."""


def ranges_space(ranges: Mapping[str, Any]) -> Space:
    """A list is a choice among its values. "LOW:HIGH", "LOW:HIGH:log" and the like as tuples are ranges."""

    def suggest(trial: optuna.Trial, name: str, spec: Any) -> Any:
        if isinstance(spec, list):
            return trial.suggest_categorical(name, spec)
        try:
            low, high, *scale = map(str, spec) if isinstance(spec, tuple) else str(spec).split(":")
            if low.lstrip("-").isdecimal() and high.isdecimal():
                return trial.suggest_int(name, int(low), int(high), log="log" in scale)
            return trial.suggest_float(name, float(low), float(high), log="log" in scale)
        except ValueError as error:
            raise UserError(f"The range {name}={spec} should be LOW:HIGH, LOW:HIGH:log or a list: {error}") from None

    return lambda trial: {name: suggest(trial, name, spec) for name, spec in ranges.items()}


def grid_space(grid: Mapping[str, Any]) -> tuple[Space, int]:
    """Every combination in turn, and how many there are."""
    axes = [
        values if isinstance(values, list | tuple) else str(values).split(",") if isinstance(values, str) else [values]
        for values in grid.values()
    ]
    points = [dict(zip(grid, point, strict=True)) for point in product(*axes)]
    return lambda trial: points[trial.number], len(points)


def run_study(
    contest: Contest,
    coordinator: Coordinator,
    runner_for: Callable[[dict[str, Any]], Runner],
    space: Space,
    count: int,
    deadline: float,
) -> list[Trial]:
    """The sampler is seeded and each fit is a stored step, so after a kill the same call replays up to where it was.

    Only the worst quarter is pruned. Surviving on a fold's own labels flatters that fold, and a trial so far behind
    would not have been picked anyway.
    """
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(seed=contest.settings.seed, n_startup_trials=2 * AT_ONCE)
    study = optuna.create_study(sampler=sampler, pruner=optuna.pruners.PercentilePruner(75, n_startup_trials=AT_ONCE))
    trials: list[Trial] = []
    while len(trials) < count and (not trials or time.monotonic() < deadline):
        alive = {}
        for asked in [study.ask() for _ in range(min(AT_ONCE, count - len(trials)))]:
            settings = dict(space(asked))
            trials.append(Trial(asked.number, settings, runner_for(settings), []))
            alive[asked] = trials[-1]
        pilots = trials[-1].runner.pilots
        folds = [*pilots, *(fold for fold in contest.plan.folds if fold not in pilots)]
        for index, fold in enumerate(folds):
            coordinator.add(trial.runner.fitted(fold) for trial in alive.values())
            for _ in coordinator.advance():
                pass
            for asked, trial in list(alive.items()):
                step = trial.runner.fitted(fold)
                if step in coordinator.failed:
                    study.tell(asked, state=optuna.trial.TrialState.FAIL)
                    del alive[asked]
                    continue
                trial.errors.append(fold_error(contest, fold, coordinator.get(step["oof"])))
                asked.report(float(np.nanmean(trial.errors)), index)
                if len(pilots) <= index + 1 < len(folds) and asked.should_prune():
                    study.tell(asked, state=optuna.trial.TrialState.PRUNED)
                    del alive[asked]
        for asked, trial in alive.items():
            trial.oof = trial.runner.oof(coordinator.get)
            study.tell(asked, float(np.nanmean(trial.errors)))
    if all(trial.oof is None for trial in trials):
        raise StepError(next(iter(coordinator.failed.values())).message)
    return trials


def fold_error(contest: Contest, fold: Fold, outputs: Array) -> float:
    """Lower is better. Metrics of labels move in steps, so trials are compared on the smooth loss behind them."""
    metric, truth = contest.metric, contest.truth[fold.valid]
    error = float("nan") if metric.takes in ("label", "top") else metric.error(metric.evaluate(truth, outputs))
    return error if np.isfinite(error) else float(truth.mean(row_losses(metric.loss(truth), truth, outputs)))


def cross_fitted_picks(contest: Contest, trials: Sequence[Trial], keep: int) -> list[dict[str, dict[str, Any]]]:
    """For each of `keep` members, the settings for each fold, picked on the other folds of its repeat."""
    plan = contest.plan
    finished = [(trial.settings, trial.oof) for trial in trials if trial.oof is not None]
    members: list[dict[str, dict[str, Any]]] = [{} for _ in range(min(keep, len(finished)))]
    for fold in (*plan.folds, plan.refit):
        others = [other for other in plan.folds if other.repeat == fold.repeat and other is not fold]
        order = _best_then_different(contest, others, [oof for _, oof in finished], len(members))
        for picks, index in zip(members, order, strict=True):
            picks[fold.name] = finished[index][0]
    return members


def _best_then_different(contest: Contest, folds: Sequence[Fold], oofs: Sequence[Array], keep: int) -> list[int]:
    """The best trial, then those whose mean with the earlier picks is best: good ones that err elsewhere."""
    picked: list[int] = []

    def error(index: int) -> float:
        means = (np.mean([oofs[one][fold.repeat, fold.valid] for one in (*picked, index)], axis=0) for fold in folds)
        return float(np.mean([fold_error(contest, fold, mean) for fold, mean in zip(folds, means, strict=True)]))

    while len(picked) < keep:
        picked.append(min((index for index in range(len(oofs)) if index not in picked), key=error))
    return picked
