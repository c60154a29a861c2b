"""`select`: choose columns or blocks within each outer fold, and score the choice against keeping everything."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from oofstack.competition.errors import UserError, unknown
from oofstack.competition.scoring import score_outputs
from oofstack.competition.settings_file import set_entry
from oofstack.competition.steps import Input, Step
from oofstack.display import spell
from oofstack.features.selection import METHODS
from oofstack.features.wrapper import choose_blocks
from oofstack.models.member import Member, check_name
from oofstack.project import Project, open_project
from oofstack.request import Request
from oofstack.stages.train import add_members
from oofstack.workspace import SETTINGS

WRAPPERS = ("forward", "backward")
JUDGE = {"model": "lightgbm", "pace": 3.0}


def select(
    request: Request,
    method: str = "shuffled",
    *,
    keep: int | None = None,
    blocks: Sequence[str] | None = None,
    name: str | None = None,
) -> dict[str, Any]:
    """With `name`, a choice of columns is kept as a block, and a choice of blocks as a member."""
    if method not in (*METHODS, *WRAPPERS):
        raise unknown("selection method", method, [*METHODS, *WRAPPERS])
    if keep and method in WRAPPERS:
        raise UserError(f"The method {method!r} stops when no block helps, so it takes no --keep. Leave that out.")
    check_name(name or "selection")
    with open_project(request) as project:
        roster, contest = project.roster, project.contest
        offered = list(roster.blocks(blocks or ["default", *project.graph.registry.candidates]))
        choose = _blocks if method in WRAPPERS else _columns
        member, choices = choose(project, offered, method, keep, name)
        runners = [roster.runner(one) for one in (member, roster.member("everything", JUDGE | {"blocks": offered}))]
        project.coordinator.run(step for runner in runners for step in runner.validation_steps())
        score, baseline = (
            score_outputs(contest.metric, contest.truth, contest.plan.folds, runner.oof(project.coordinator.get)).score
            for runner in runners
        )
        notes = [f"A quick booster scores {spell(score)} with each fold's choice, and {spell(baseline)} with all."]
        if name:
            notes.append(
                f"Kept as the member {name!r}."
                if method in WRAPPERS
                else f"Use it with: oofstack train MODEL --blocks {name}"
            )
        rows = [
            {"name": one, "folds": times}
            for one, times in Counter(one for choice in choices for one in choice).most_common()
        ]
        return {
            "method": method,
            "rows": rows,
            "score": score,
            "baseline": baseline,
            "notes": notes,
            "computed": project.computed(),
        }


def _columns(
    project: Project, offered: list[str], method: str, keep: int | None, name: str | None
) -> tuple[Member, list[list[str]]]:
    graph, title = project.graph, name or "selection"
    entry = {"use": graph.registry.ours("selected"), "needs": offered, "method": method, "enabled": False}
    entry |= {"keep": keep} if keep else {}
    graph.registry.add(title, entry)
    values = [graph.values(title, fold, graph.train) for fold in project.contest.plan.folds]
    project.coordinator.finish(values)
    if name:
        set_entry(project.workspace.folder / SETTINGS, "blocks", name, entry)
    choices = [list(project.coordinator.get(one).columns) for one in values]
    return project.roster.member(title, JUDGE | {"blocks": [title]}), choices


def _blocks(
    project: Project, offered: list[str], method: str, keep: int | None, name: str | None
) -> tuple[Member, list[list[str]]]:
    graph, plan, title = project.graph, project.contest.plan, name or "selection"
    choices = {}
    for fold in (*plan.folds, plan.refit):
        inputs: dict[str, Input] = {
            "frames": {one: graph.values(one, fold, graph.train) for one in offered},
            **graph.labelled(fold),
        }
        params = {"method": method, "seed": project.contest.settings.seed, "probe": graph.probe}
        choices[fold.name] = Step(
            "analysis", title, f"{method}, {fold.name}", choose_blocks, inputs, params, ("lightgbm",)
        )["blocks"]
    project.coordinator.finish(choices.values())
    picks = {fold: {"blocks": project.coordinator.get(choice)} for fold, choice in choices.items()}
    member = project.roster.member(title, JUDGE | {"blocks": offered, "picks": picks, "picked_on": plan.key})
    if name:
        add_members(project, [member])
    return member, [picks[fold.name]["blocks"] for fold in plan.folds]
