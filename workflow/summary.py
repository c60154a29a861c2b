"""A run's result as plain data, which summary.json, the terminal and the report all show."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from oofstack.competition.arrays import Array
from oofstack.competition.contest import Contest
from oofstack.competition.folds import Fold
from oofstack.competition.metrics import Metric
from oofstack.competition.scoring import cross_validated, score_outputs
from oofstack.competition.steps import Part
from oofstack.ensembles.plausibility import MOST_CASES, odd_members
from oofstack.features.builtin.found import PINNED
from oofstack.finals import Final
from oofstack.models.matrix import LARGEST
from oofstack.project import Project
from oofstack.snapshots import Snapshot


def jsonable(value: Any) -> Any:
    """With Python's own numbers, and None for those that JSON cannot spell."""
    if isinstance(value, Mapping):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return jsonable(value.tolist())
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def summarise(project: Project, final: Final, kept_out: Mapping[str, tuple[Snapshot, str]] = {}) -> dict[str, Any]:
    contest, outcome = project.contest, final.outcome
    verdicts = {verdict.name: (verdict.kept, verdict.reason) for verdict in outcome.verdicts}
    verdicts |= {name: (False, reason) for name, (_, reason) in kept_out.items()}
    snapshots = final.snapshots | {name: snapshot for name, (snapshot, _) in kept_out.items()}
    predictions = {name: project.snapshots.predictions(one, contest) for name, one in final.snapshots.items()}
    scored = {
        name: replace(one, test=_first_test_values(project, snapshots[name]))
        for name, one in predictions.items()
        if one.oof is not None
    }

    def member(name: str, snapshot: Snapshot) -> dict[str, Any]:
        oof = scored[name].oof if name in scored else None
        recorded = {snapshot.metric: snapshot.score}  # by a metric, weights and folds that may since have changed
        return {
            "name": name,
            "family": snapshot.family,
            "score": (recorded | _scores(contest, [contest.metric], oof)).get(contest.metric.name),
            "secondary": _scores(contest, contest.secondary, oof),
            "weight": outcome.weights.get(name, 0.0),
            "seconds": snapshot.seconds,
            "kept": verdicts[name][0],
            "reason": verdicts[name][1],
            "snapshot": snapshot.id,
        }

    pinned = PINNED in project.graph.registry.own
    notes = [*outcome.notes, *["The score is approximate, since pinned features were chosen on all folds."] * pinned]
    score, targets = outcome.score, contest.truth.targets
    summary = {
        "metric": contest.metric.name,
        "higher_is_better": contest.metric.higher_is_better,
        "task": contest.truth.task,
        "target": targets[0] if len(targets) == 1 else targets,
        "cv": {
            "score": score and score.score,
            "stderr": score and score.stderr,
            "folds": score.folds if score else [],
            "approximate": outcome.approximate or pinned,
            "secondary": _scores(contest, contest.secondary, outcome.outputs, outcome.answers) if score else {},
        },
        "chosen": outcome.chosen,
        "members": [member(name, snapshot) for name, snapshot in snapshots.items()],
        "notes": notes,
        "warnings": [*(odd_members(scored, contest.truth, contest.plan) if scored else {}).values(), *_wild(project)],
        "computed": project.computed(),
    }
    return dict(jsonable(summary))


def _first_test_values(project: Project, snapshot: Snapshot) -> Array | None:
    ref = snapshot.test_for(project.contest)
    return np.array(project.store.get(ref)[:, :MOST_CASES]) if ref and project.store.holds(ref) else None


def _wild(project: Project) -> Iterator[str]:
    """The values of the user's blocks that no model can take as they are."""
    graph, coordinator = project.graph, project.coordinator
    for name in graph.registry.own:
        source = graph.values(name, project.contest.plan.folds[0], graph.train)
        if isinstance(source, Part) and source.step in coordinator.done:
            for title, column in coordinator.get(source).select_dtypes("floating").items():
                if count := np.count_nonzero(np.abs(column.to_numpy()) > LARGEST):
                    yield (
                        f"{title!r} of the block {name!r} is infinite or beyond {LARGEST:g} in {count:,} training "
                        "rows. Models take an infinity as missing, and clip the rest."
                    )


def covered_folds(contest: Contest, outputs: Array) -> list[Fold]:
    """The folds, less rows for which `outputs` (repeat, row, output) have no value."""
    return contest.plan.covering(~np.isnan(outputs[:, :, 0]))


def _scores(
    contest: Contest, metrics: Sequence[Metric], outputs: Array | None, answers: Array | None = None
) -> dict[str, float]:
    """Where the submission is labels, another metric of labels scores those very labels."""
    if outputs is None or not metrics:
        return {}
    folds = covered_folds(contest, outputs)

    def score(metric: Metric) -> float:
        if answers is not None and metric.takes == contest.metric.takes == "label":
            return cross_validated(metric, contest.truth, folds, answers).score
        return score_outputs(metric, contest.truth, folds, outputs).score

    return {metric.name: score(metric) for metric in metrics}
