"""Why each member was kept or dropped, in plain words."""

from collections.abc import Mapping

import numpy as np

from oofstack.competition.metrics import Metric
from oofstack.competition.predictions import Predictions
from oofstack.ensembles.choice import Procedure
from oofstack.ensembles.diversity import correlations, residuals, spread_cases
from oofstack.ensembles.ensemble import Ensemble, Verdict
from oofstack.ensembles.pool import Pool
from oofstack.ensembles.screening import Screening

WEAK = 0.03
"""A member is called weak when its loss is this much above the best one's."""


def shares(ensemble: Ensemble, pool: Pool) -> dict[str, float]:
    """A blend's weights. For a stack, each member's share of how far the outputs move when it is shuffled."""
    if not ensemble.stacks:
        return ensemble.blend.weights
    cases = spread_cases(pool, 500)
    values = pool.values(ensemble.members, cases)
    columns = None if pool.passthrough is None else pool.passthrough[cases % pool.plan.rows]
    base, order = ensemble.combine(values, columns), np.random.default_rng(0).permutation(len(cases))
    shuffled = (ensemble.combine(values | {name: own[order]}, columns) for name, own in values.items())
    moves = np.array([np.abs(outputs - base).mean() for outputs in shuffled]) + 1e-30
    return dict(zip(values, (moves / moves.sum()).tolist(), strict=True))


def explain(
    members: Mapping[str, Predictions],
    weights: Mapping[str, float],
    ensemble: Ensemble,
    screening: Screening | None,
    procedure: Procedure,
) -> list[Verdict]:
    options = procedure.options
    reasons = {} if screening is None else _measured(screening, procedure.pool, procedure.metric)
    verdicts = []
    for name, member in members.items():
        kept = name in ensemble.members
        if name in options.exclude:
            reason = "left out on request"
        elif name in options.weights:
            reason = f"weight set by hand ({weights[name]:.0%})"
        elif member.oof is None:
            reason = "has test predictions only, so it joins only at a weight set by hand"
        elif not procedure.free:
            reason = "given no weight"
        elif name in options.include:
            reason = "included on request"
        elif screening is None:
            reason = f"the {options.method} method takes every member"
        elif ensemble.stacks and kept and not screening.weights[screening.sample.names.index(name)]:
            reason = f"adds nothing to a blend, but has {weights[name]:.0%} of the influence on the stack"
        else:
            reason = reasons[name]
        verdicts.append(Verdict(name, kept, reason))
    return verdicts


def _measured(screening: Screening, pool: Pool, metric: Metric) -> dict[str, str]:
    names, kept = screening.sample.names, screening.weights > 0
    if len(names) == 1:
        return {names[0]: "the only member to weigh"}
    cases = spread_cases(pool, 10_000)
    truth = pool.truth[cases % pool.plan.rows]
    alike = correlations([residuals(pool.space, truth, own, name) for name, own in pool.values(names, cases).items()])
    alone = screening.alone
    behind = (alone - alone.min()) / (screening.quadratic.value.sum() or 1.0)
    root = 2 if pool.space.loss in ("squared", "squared_log") else 1  # so that a gain reads as one in RMSE
    together = screening.loss(kept)
    basis = " by its smooth loss" if metric.takes in ("label", "top") else ""
    reasons = {}
    for index, name in enumerate(names):
        others = kept & (np.arange(len(names)) != index)
        if not others.any():
            reasons[name] = "enough by itself"
        elif kept[index]:
            gain = (screening.loss(others) - together) / root
            adds = f"adds {100 * gain:.2g}%" if gain >= 5e-5 else "the others could stand in for it"
            standing = "weak alone" if behind[index] > WEAK else "strong alone"
            joint = "and" if (gain >= 5e-5) != (standing == "weak alone") else "but"
            reasons[name] = f"{standing}{basis}, {joint} {adds}"
        else:
            copied = screening.copies.get(name) or screening.twins.get(name)
            like = names.index(copied) if copied else int(np.where(others, alike[index], -2).argmax())
            start = "noisier copy of" if name in screening.twins else "copy of" if copied else "adds nothing beside"
            reasons[name] = f"{start} {names[like]} (error correlation {alike[index, like]:.3f})"
    return reasons
