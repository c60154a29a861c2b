"""From members' predictions to one ensemble, with a score that is cross-fitted over all that it took to make it."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from oofstack.competition.arrays import Array
from oofstack.competition.errors import UserError, listing, unknown
from oofstack.competition.folds import FoldPlan
from oofstack.competition.metrics import Metric
from oofstack.competition.predictions import Predictions
from oofstack.competition.scoring import cross_validated
from oofstack.competition.truth import Truth
from oofstack.ensembles.blends import check_geometric
from oofstack.ensembles.choice import Procedure
from oofstack.ensembles.ensemble import Ensemble, Outcome
from oofstack.ensembles.options import EnsembleOptions
from oofstack.ensembles.pool import Pool
from oofstack.ensembles.rules import Postprocess
from oofstack.ensembles.verdicts import explain, shares
from oofstack.models.protocol import Matrix, Model

DEFAULTS = EnsembleOptions()


def build_ensemble(
    members: Mapping[str, Predictions],
    truth: Truth,
    plan: FoldPlan,
    metric: Metric,
    options: EnsembleOptions = DEFAULTS,
    *,
    seed: int = 0,
    stacker: Model | None = None,
    passthrough: Matrix | None = None,
    postprocess: Postprocess | None = None,
) -> Outcome:
    """Run the procedure once for each fold, without that fold's labels, and once more on all rows.

    `stacker` and `passthrough` (a row per training row) are what the options of those names stand for.
    """
    free, fixed = _roles(members, options)
    joining = {name: member for name, member in members.items() if name in free or name in fixed}
    blind = [name for name, member in joining.items() if member.oof is None]
    foreign = [name for name, member in joining.items() if name not in blind and member.plan_key != plan.key]
    options, notes = _without_stack(options, foreign, list(fixed))
    pool = Pool(joining, truth, plan, metric.loss(truth), passthrough)
    if options.method == "geometric":
        check_geometric(pool.space, truth.labels)

    # What is fitted or scored can only be the blend of those that have out-of-fold values.
    seen = (1 - sum(fixed[name] for name in blind)) if pool.oof else 0.0
    known = {name: share / seen for name, share in fixed.items() if name not in blind}
    procedure = Procedure(pool, metric, options, free, known, seed, stacker, postprocess)
    fitted = procedure.fit(pool.folds if pool.oof else [])
    ensemble = fitted.ensemble
    if blind:
        weights = {name: share * seen for name, share in ensemble.blend.weights.items()}
        weights |= {name: fixed[name] for name in blind}
        knots = {name: procedure.knots(name) for name in weights if options.method == "rank"}
        ensemble = replace(ensemble, blend=replace(ensemble.blend, weights=weights, knots=knots))
        notes.append(f"There is no score, since {listing(blind)} came without out-of-fold predictions.")
    if foreign:
        notes.append(f"The score is approximate, since {listing(foreign)} came from other folds, or unknown ones.")
    if missing := int((plan.mask & ~pool.mask).any(axis=0).sum()):
        notes.append(f"{missing} validated rows are not scored, since some member has no prediction for them.")

    outputs, answers = _cross_fit(procedure)
    chosen = _title(ensemble, options)
    if len(ensemble.members) == 1 < len(joining) and not ensemble.stacks:
        notes.append(
            f"One model is enough: nothing adds to {chosen}. The final score also bears the cost of choosing it."
        )
    notes += [fitted.note] if fitted.note else []
    notes.append(f"Decision rule: {ensemble.rule.describe(pool.space)}.")
    weights = dict.fromkeys(members, 0.0) | shares(ensemble, pool)
    score = None if blind else cross_validated(metric, truth, pool.folds, answers)
    verdicts = explain(members, weights, ensemble, fitted.screening, procedure)
    return Outcome(ensemble, score, bool(foreign), chosen, weights, verdicts, outputs, answers, notes)


def _roles(members: Mapping[str, Predictions], options: EnsembleOptions) -> tuple[tuple[str, ...], dict[str, float]]:
    """The members that the method weighs, and the shares of those that the user has weighed."""
    for name in (*options.weights, *options.include, *options.exclude):
        if name not in members:
            raise unknown("member", name, members)
    for name in options.include:
        if members[name].oof is None and not options.weights.get(name):
            raise UserError(f"{name} has test predictions only, so it needs a share in [ensemble] weights to join.")
    fixed = {name: weight for name, weight in options.weights.items() if weight > 0}
    settled = (*options.weights, *options.exclude)
    free = tuple(name for name, member in members.items() if member.oof is not None and name not in settled)
    total = sum(fixed.values())
    if options.method == "weights" or total >= 1 - 1e-9 or not free:
        free, fixed = (), {name: weight / total for name, weight in fixed.items()}
        if lost := [name for name in options.include if name not in fixed]:
            raise UserError(f"[ensemble] weights leave no share for {listing(lost)}. Give each included member one.")
    if not free and not fixed:
        raise UserError("No member is left to blend. Exclude fewer, or give [ensemble] weights to test-only ones.")
    return free, fixed


def _without_stack(options: EnsembleOptions, foreign: list[str], fixed: list[str]) -> tuple[EnsembleOptions, list[str]]:
    """Where a stack is not possible, "auto" becomes "blend", with a note."""
    if options.method not in ("auto", "stack") or not (foreign or fixed):
        return options, []
    # A model from other folds has seen the labels that a stack would be judged on, and a stack can exploit that.
    why = f"{listing(foreign)}: not made on these folds" if foreign else f"{listing(fixed)}: weighed by hand"
    if options.method == "stack":
        raise UserError(f'A stack cannot take {why}. Leave that out, or use the method "blend".')
    return replace(options, method="blend"), [f"The blend stays, since a stack cannot take {why}."]


def _cross_fit(procedure: Procedure) -> tuple[Array, Array]:
    """Outputs and answers, each (repeat, row, column)."""
    pool, metric, space = procedure.pool, procedure.metric, procedure.pool.space
    width = len(pool.truth.outputs)
    outputs = np.full((*pool.mask.shape, width), np.nan)
    answers = np.full((*pool.mask.shape, metric.answers(space.truth, np.zeros((1, width))).shape[1]), np.nan)
    for fold in pool.folds if pool.oof else []:
        ensemble = procedure.fit(pool.inner(fold)).ensemble
        columns = None if pool.passthrough is None else pool.passthrough[fold.valid]
        own = ensemble.outputs(pool.values(ensemble.members, pool.cases(fold)), columns)
        outputs[fold.repeat, fold.valid] = own
        answers[fold.repeat, fold.valid] = ensemble.rule.answers(space, metric, own)
    return outputs, answers


def _title(ensemble: Ensemble, options: EnsembleOptions) -> str:
    if ensemble.stacks:
        return "stack"
    if len(ensemble.members) == 1:
        return ensemble.members[0]
    return "blend" if options.method == "auto" else options.method
