"""`status` and `clean`: what the store holds for today's plan, and dropping the rest."""

from typing import Any

from oofstack.competition.steps import Step, leaves
from oofstack.competition.store import Record, Ref
from oofstack.finals import LATEST
from oofstack.project import Project, open_project
from oofstack.request import Request
from oofstack.saved import fitted_refs
from oofstack.trainer import Trainer

CHANGES = {
    "code": "its code, its parameters or something that they use",
    "files": "a declared file",
    "tables": "a side table",
    "rows": "the data",
    "truth": "the labels",
    "fold": "the fold plan",
    "upstream": "a block that it builds on",
    "view": "a block that it takes",
    "recipe": "its recipe",
    "predictor": "its model or its loss",
    "setting": "a column's role",
}
"""Ingredients of a step's key, in users' words."""


def status(request: Request) -> dict[str, Any]:
    with open_project(request) as project:
        coordinator = project.coordinator
        steps = _todays_steps(project)
        earlier = {record.name: record for record in project.store.records()}
        reasons: dict[tuple[str, str], str | None] = {}
        for step in steps:
            if reasons.setdefault((step.kind, step.subject), None) is None and step not in coordinator.done:
                reasons[step.kind, step.subject] = _why_stale(project, step, earlier.get(step.name))
        rows = {
            f"{kind}s": [
                {"name": name, "fresh": reason is None, "reason": reason or "up to date"}
                for (own_kind, name), reason in reasons.items()
                if own_kind == kind
            ]
            for kind in ("block", "model")
        }
        size = sum(path.stat().st_size for path in project.store.folder.glob("values/*"))
        return {**rows, "candidates": project.graph.registry.candidates, "bytes": size}


def clean(request: Request, *, everything: bool = False) -> dict[str, Any]:
    """Drop what today's plan does not use, or with `everything` all that can be computed again.

    The competition's own rows and every snapshot's predictions stay, and so does whatever `predict` needs.
    """
    with open_project(request) as project:
        coordinator, workspace = project.coordinator, project.workspace
        steps = [] if everything else [step for step in _todays_steps(project) if step in coordinator.done]
        finals = [*workspace.read_all("ensembles"), *filter(None, [workspace.read(LATEST)])]
        in_use = {id_ for final in finals for id_ in final["members"].values()}
        refs = [*project.contest.refs, *(final["state"] for final in finals)]
        refs += [Ref(str(ref)) for step in steps for ref in leaves(coordinator.refs(step.inputs))]
        for snapshot in project.snapshots.all():
            refs += [
                snapshot.oof,
                *filter(None, [snapshot.test]),
                *(fitted_refs(snapshot) if snapshot.id in in_use else []),
            ]
        keys = [*project.contest.store_keys, *(coordinator.keys[step] for step in steps)]
        return {"freed": project.store.keep_only(keys, refs)}


def _todays_steps(project: Project) -> list[Step]:
    """All the steps of a run, upstream first. Those that are stored are marked done, and none is run."""
    Trainer(project).add(project.roster.members().values())
    steps = project.coordinator.waiting
    project.coordinator.reuse()
    return steps


def _why_stale(project: Project, step: Step, earlier: Record | None) -> str:
    coordinator = project.coordinator
    # A tuned member's steps are on record under the names of its trials.
    if step not in coordinator.recipes and (earlier or step.subject in project.snapshots.latest()):
        waited = dict.fromkeys(other.subject for other in step.upstream() if other not in coordinator.done)
        return f"waits for {', '.join(waited)}, and is recomputed if that comes out differently"
    if earlier is None:
        return "not computed yet"
    changed = [name for name, part in coordinator.recipes[step].items() if earlier.recipe.get(name) != part]
    if not changed:
        return "forced" if step.subject in project.request.force else "its stored result is missing or damaged"
    return f"changed: {'; '.join(CHANGES.get(name, name) for name in changed)}"
