"""A fitted ensemble, what was learnt in building it, and both as values that can be stored."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any

import numpy as np

from oofstack.competition.arrays import Array
from oofstack.competition.errors import UserError
from oofstack.competition.metrics import Metric
from oofstack.competition.scoring import Score
from oofstack.ensembles.blends import Blend
from oofstack.ensembles.linear_stack import LinearStack
from oofstack.ensembles.model_stack import ModelStack
from oofstack.ensembles.rules import Postprocess, Rule
from oofstack.ensembles.space import Space
from oofstack.models.protocol import Matrix, Model

LEVEL_BELOW = ""
"""The name by which a second level knows the first."""


@dataclass(frozen=True, eq=False)
class Ensemble:
    """`values` holds each member's (row, output) by name. A row's result never depends on the other rows."""

    space: Space
    metric: Metric
    blend: Blend
    stacks: tuple[LinearStack | ModelStack, ...] = ()
    """By level. If there are any, they take the blend's place."""
    rule: Rule = field(default_factory=Rule)
    needs_passthrough: bool = False

    @property
    def members(self) -> tuple[str, ...]:
        return self.stacks[0].names if self.stacks else tuple(self.blend.weights)

    def combine(self, values: Mapping[str, Array], passthrough: Matrix | None = None) -> Array:
        """(row, output), before any rule."""
        if not self.stacks:
            return self.blend.apply(self.space, values)
        if self.needs_passthrough and passthrough is None:
            raise ValueError("This stack was fitted with passthrough columns, and needs them for new rows too.")
        margins = {name: self.space.margins(values[name], name) for name in self.members}
        for stack in self.stacks:
            inputs = np.stack([margins[name] for name in stack.names])
            margins[LEVEL_BELOW] = stack.apply(inputs, passthrough if self.needs_passthrough else None)
        return self.space.outputs(margins[LEVEL_BELOW])

    def outputs(self, values: Mapping[str, Array], passthrough: Matrix | None = None) -> Array:
        """(row, output), after calibration, post-processing, rounding and clipping."""
        return self.rule.outputs(self.space, self.combine(values, passthrough))

    def answers(self, values: Mapping[str, Array], passthrough: Matrix | None = None) -> Array:
        """In the form of `Metric.answers`."""
        return self.rule.answers(self.space, self.metric, self.outputs(values, passthrough))


@dataclass(frozen=True)
class Verdict:
    name: str
    kept: bool
    reason: str


@dataclass(frozen=True, eq=False)
class Outcome:
    ensemble: Ensemble
    """Fitted on all rows."""
    score: Score | None
    """Cross-fitted over screening, weights, choice and rule. None if a member with test values only takes part."""
    approximate: bool
    """Whether a member from other folds, or unknown ones, took part."""
    chosen: str
    weights: dict[str, float]
    """For every member. A stack's are shares of influence."""
    verdicts: list[Verdict]
    outputs: Array
    answers: Array
    """Cross-fitted (repeat, row, column), like `outputs`. Both are float64, and NaN for rows that were not scored."""
    notes: list[str]

    def to_state(self) -> dict[str, Any]:
        """Arrays and JSON values. The metric, the stacker and the user's function are code, and are left out."""
        ensemble, rule = self.ensemble, self.ensemble.rule
        calibration = None if rule.calibration is None else _fields(rule.calibration)
        return _fields(self) | {
            "score": None if self.score is None else asdict(self.score),
            "verdicts": [asdict(verdict) for verdict in self.verdicts],
            "ensemble": {
                "space": _fields(ensemble.space),
                "blend": _fields(ensemble.blend),
                "stacks": [_fields(stack, "model", "space") for stack in ensemble.stacks],
                "rule": _fields(rule) | {"calibration": calibration, "postprocess": rule.postprocess is not None},
                "needs_passthrough": ensemble.needs_passthrough,
            },
        }

    @classmethod
    def from_state(
        cls,
        state: Mapping[str, Any],
        *,
        metric: Metric,
        stacker: Model | None = None,
        postprocess: Postprocess | None = None,
    ) -> "Outcome":
        stored = state["ensemble"]
        space, steps = Space(**stored["space"]), dict(stored["rule"])
        if steps["postprocess"] and postprocess is None:
            raise UserError("This ensemble used a @postprocess function that is gone. Restore it, or blend again.")
        steps["postprocess"] = postprocess if steps["postprocess"] else None
        steps["calibration"] = steps["calibration"] and LinearStack(**steps["calibration"])
        stacks: list[LinearStack | ModelStack] = []
        for stack in stored["stacks"]:
            if "state" not in stack:
                stacks.append(LinearStack(**stack))
            elif stacker is None:
                raise UserError(
                    "This ensemble used a stacker that is no longer set. Set it in [ensemble], or blend again."
                )
            else:
                stacks.append(ModelStack(**stack, model=stacker, space=space))
        blend = Blend(**stored["blend"])
        rebuilt = {
            "ensemble": Ensemble(space, metric, blend, tuple(stacks), Rule(**steps), stored["needs_passthrough"]),
            "score": state["score"] and Score(**state["score"]),
            "verdicts": [Verdict(**verdict) for verdict in state["verdicts"]],
        }
        return cls(**{**state, **rebuilt})


def _fields(record: Any, *leave_out: str) -> dict[str, Any]:
    return {one.name: getattr(record, one.name) for one in fields(record) if one.name not in leave_out}
