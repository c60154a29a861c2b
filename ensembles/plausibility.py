"""Members that look wrong: out of line with the others, or too good to be out of fold."""

from collections.abc import Iterator, Mapping

import numpy as np

from oofstack.competition.arrays import Array
from oofstack.competition.folds import FoldPlan
from oofstack.competition.losses import Loss, row_losses, to_space
from oofstack.competition.metrics import Metric
from oofstack.competition.predictions import Predictions, average_folds
from oofstack.competition.truth import Truth
from oofstack.ensembles.diversity import correlations, residuals, spread_cases
from oofstack.ensembles.options import EnsembleOptions
from oofstack.ensembles.pool import Pool
from oofstack.ensembles.procedure import build_ensemble

WIDER, NARROWER = 3.0, 5.0
MOST_CASES = 50_000


def odd_members(members: Mapping[str, Predictions], truth: Truth, plan: FoldPlan) -> dict[str, str]:
    """A warning for each member whose spread, level or sign is far from the median member's.

    Test predictions are checked too, since a network can behave out of fold and then blow up on new rows.
    """
    warnings: dict[str, str] = {}
    for name, kind, fault in _faults(members, truth, plan):
        warnings.setdefault(name, f"{name}'s {kind} predictions {fault}.")
    return warnings


def _faults(members: Mapping[str, Predictions], truth: Truth, plan: FoldPlan) -> Iterator[tuple[str, str, str]]:
    """A member, which of its predictions are odd, and how."""
    pool = Pool(members, truth, plan, "log" if truth.probabilistic else "squared")
    cases = spread_cases(pool, MOST_CASES)
    labels = truth[cases % plan.rows].dense
    tests = {
        name: average_folds("squared", member.test[:, :MOST_CASES])
        for name, member in members.items()
        if member.test is not None and member.test.size
    }
    for kind, values in (("out-of-fold", pool.values(list(pool.oof), cases)), ("test", tests)):
        if len(values) < 2:
            continue
        typical = _typical(list(values.values()), labels)
        spread = float(np.sqrt(typical.var(axis=0).mean()))
        for name, own in values.items():
            ratio = np.sqrt(own.var(axis=0).mean()) / spread if spread else 1.0
            shift = np.abs((own - typical).mean(axis=0) / np.maximum(labels.std(axis=0), 1e-300)).max()
            agreement = correlations([own, typical])[0, 1]
            against = agreement < -max(0.3, 3 / np.sqrt(len(own)))
            if against and (kind == "test" or correlations([own, labels])[0, 1] < 0):
                fault = (
                    f"run against the others' (correlation {agreement:.2f}). Check its sign and its order of classes"
                )
            elif truth.task == "ranking":  # scores have no level or scale to compare
                continue
            elif not 1 / NARROWER <= ratio <= WIDER:
                fault = f"have {ratio:.2g} times the spread of the others'. Check its scaling, and whether it trained"
            elif shift > 1 and labels.std(axis=0).all():
                fault = f"lie {shift:.2g} of the target's standard deviations from the others'. Check its units"
            else:
                continue
            yield name, kind, fault


def implausible(
    candidate: Predictions, ours: Mapping[str, Predictions], truth: Truth, plan: FoldPlan, metric: Metric
) -> str | None:
    """Why `candidate`'s out-of-fold values look in-sample or say nothing of its test values, or None.

    A model that is honestly better departs from ours on the test rows as far as it does on the training rows. One
    that has seen the labels does so only where it saw them. Without test values, only a vast gain is suspect.
    """
    ours = {name: member for name, member in ours.items() if member.oof is not None}
    if candidate.oof is None:
        return None
    faults = {kind: fault for name, kind, fault in _faults({**ours, "": candidate}, truth, plan) if not name}
    if list(faults) == ["test"]:  # it would earn a weight out of fold, and then wreck the submission
        return f"its test predictions {faults['test']}"
    loss = metric.loss(truth)
    pool = Pool({"theirs": candidate}, truth, plan, loss)
    cases = spread_cases(pool, MOST_CASES)
    ensemble = None
    if ours:
        outcome = build_ensemble(ours, truth, plan, metric, EnsembleOptions(method="blend", rule="plain"))
        ensemble, blend = outcome.ensemble, outcome.outputs.reshape(-1, len(truth.outputs))
        cases = cases[~np.isnan(blend[cases, 0])]
    scored, theirs = truth[cases % plan.rows], pool.oof["theirs"][cases]
    reference = blend[cases] if ours else np.broadcast_to(scored.mean(scored.dense), theirs.shape)
    if loss == "ranking":
        new, old = (residuals(pool.space, scored, one, "")[:, 0] ** 2 for one in (theirs, reference))
    else:  # squared errors, since the log loss of a few sure mistakes would hide a model that is otherwise exact
        new, old = (
            row_losses(loss if loss == "squared_log" else "squared", scored, one) for one in (theirs, reference)
        )
    gains = old - new
    if len(gains) < 2 or gains.mean() <= 3 * gains.std(ddof=1) / np.sqrt(len(gains)):
        return None
    left = new.mean() / old.mean()
    if left < 1e-4:
        return "its out-of-fold predictions all but equal the labels"
    if ensemble is None or left > 0.95:
        return None
    lower = f"its squared error is {1 - left:.0%} below that of the other members' blend"
    tests = {name: ours[name].test for name in ensemble.members}
    known = {name: average_folds(loss, test) for name, test in tests.items() if test is not None}
    if candidate.test is None or candidate.test.shape[1] < 30 or len(known) < len(tests) or loss == "ranking":
        return f"{lower}, as in-sample predictions' would be" if left < 0.5 else None
    on_test = average_folds(loss, candidate.test), ensemble.outputs(known)
    there, here = (_distances(loss, *pair) for pair in (on_test, (theirs, reference)))
    if left < 0.75 and there.mean() > 1.3 * here.mean():
        return f"{lower}, and it strays further from the blend on the test rows than where it could see the labels"
    # An honest model gains about its squared distance from the blend, or a few times that where the blend underfits.
    if _exceeds(gains, (2 if left < 0.5 else 4) * there) or (
        _exceeds(gains, 1.5 * there) and _exceeds(here, 1.25 * there)
    ):
        return f"{lower}, yet its test predictions are too like the blend's to be that much better"
    return None


def _distances(loss: Loss, first: Array, second: Array) -> Array:
    return np.asarray(((to_space(loss, first) - to_space(loss, second)) ** 2).mean(axis=1))


def _exceeds(first: Array, second: Array) -> bool:
    """Whether one mean is above the other by more than two standard errors."""
    return bool(first.mean() - second.mean() > 2 * np.sqrt(first.var() / len(first) + second.var() / len(second)))


def _typical(values: list[Array], labels: Array) -> Array:
    """The median member. Of an even number, the one most like the labels in level and spread counts twice."""
    if len(values) % 2 == 0:
        values = [*values, min(values, key=lambda own: abs(own.mean() - labels.mean()) + abs(own.std() - labels.std()))]
    return np.asarray(np.median(values, axis=0))
