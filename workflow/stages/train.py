"""`train`: every member's out-of-fold predictions, or those of one more member."""

import json
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

from oofstack.budget import spend
from oofstack.competition.errors import UserError
from oofstack.competition.settings_file import fits_toml, set_entry
from oofstack.finals import check_not_an_ensemble, fit_final
from oofstack.models.member import Member
from oofstack.project import Project, open_project
from oofstack.request import Request
from oofstack.snapshots import IMPORTED, Snapshot
from oofstack.submissions import submit
from oofstack.trainer import Trainer
from oofstack.workspace import SETTINGS, SUBMISSION


def train_all(project: Project, *, submit_early: bool = False) -> Trainer:
    trainer = Trainer(project)
    submit_early &= not (project.workspace.folder / SUBMISSION).exists()  # an earlier one is likely the better

    def checkpoint() -> Mapping[str, float]:
        final = fit_final(project, "early", trainer.results(), {"method": "blend"})
        if submit_early:
            submit(project, final, interim=True)
        return final.outcome.weights

    if project.contest.settings.budget:
        spend(trainer, checkpoint)
    else:
        trainer.train(project.roster.members().values())
    if not trainer.results():
        raise UserError("There are no members to train. Name some families with --models.")
    return trainer


def train_named(project: Project, names: Sequence[str]) -> dict[str, Snapshot]:
    """A member of today's is brought up to date. Any other name is taken for a snapshot."""
    current = project.roster.members()
    found = {name: project.snapshots.find(name) for name in names if name not in current}
    trainer = Trainer(project)
    found |= trainer.train(current[name] for name in names if name in current)
    if trainer.failed:
        raise UserError(next(iter(trainer.failed.values())))
    return {name: found[name] for name in names}


def train(
    request: Request,
    model: str | None = None,
    *,
    name: str | None = None,
    blocks: Sequence[str] | None = None,
    settings: Mapping[str, Any] = {},
    source: str | None = None,
) -> dict[str, Any]:
    """`model` is a family, or a member to vary. `source` is a snapshot, whose recipe is run again."""
    changes = {**({} if blocks is None else {"blocks": list(blocks)}), **settings}
    with open_project(request) as project:
        if model is None and source is None:
            if changes or name:
                raise UserError("Name the model to train, as in `oofstack train lightgbm --name deep`.")
            trainer = train_all(project)
            return _result(project, trainer.results()) | {"failed": trainer.failed}
        return add_members(project, [_member(project, model, name, changes, source)])


def add_members(project: Project, members: Sequence[Member]) -> dict[str, Any]:
    """Train members, and record them in competition.toml so that later runs keep them up to date.

    The result lists, under "unrecorded", any whose settings TOML cannot spell.
    """
    for member in members:
        check_not_an_ensemble(project, member.name)
        taken = project.snapshots.latest().get(member.name)
        if taken is not None and taken.family == IMPORTED:
            raise UserError(f"{member.name!r} is the name of imported predictions. Choose another with --name.")
    trainer, current, unrecorded = Trainer(project), project.roster.members(), {}
    snapshots = trainer.train(members)
    for member in members:
        if member.name not in snapshots or current.get(member.name) == member:
            continue
        if _spells(project, snapshots[member.name].recipe, member):
            set_entry(project.workspace.folder / SETTINGS, "members", member.name, snapshots[member.name].recipe)
        else:
            unrecorded[member.name] = member.entry()
    return _result(project, snapshots) | {"failed": trainer.failed} | ({"unrecorded": unrecorded} if unrecorded else {})


def _spells(project: Project, recipe: Mapping[str, Any], member: Member) -> bool:
    """Whether the recipe, with functions by name and lists for tuples, gives the member back."""

    def comparable(entry: Mapping[str, Any]) -> str:
        return json.dumps(entry, sort_keys=True, default=id)

    try:
        return fits_toml(recipe) and comparable(project.roster.member(member.name, recipe).entry()) == comparable(
            member.entry()
        )
    except UserError:
        return False


def free_name(project: Project, stem: str) -> str:
    taken = {*project.roster.members(), *project.snapshots.latest()}
    return next(
        name for name in (f"{stem}-{number}" if number > 1 else stem for number in count(1)) if name not in taken
    )


def base_member(project: Project, model: str) -> Member:
    """The member of this name, or else a plain one of this family."""
    return project.roster.members().get(model) or project.roster.member(model, {"model": model})


def _member(
    project: Project, model: str | None, name: str | None, changes: dict[str, Any], source: str | None
) -> Member:
    roster, current = project.roster, project.roster.members()
    if source is not None:
        snapshot = project.snapshots.find(source)
        if snapshot.family == IMPORTED:
            raise UserError(f"{snapshot.id} was imported, so it has no recipe to run.")
        base = roster.member(snapshot.name, snapshot.recipe)
    elif model in roster.all_families and (changes or name):
        base = roster.member(str(model), {"model": model})
    else:
        base = base_member(project, str(model))
    member = roster.member(name or base.name, base.changed(changes))
    roster.check_member(member)
    if name is None and current.get(member.name, member) != member:
        twins = (other for other, known in current.items() if known.entry() == member.entry())
        name = next(twins, None) or free_name(project, f"{base.name}-own")
    return member.model_copy(update={"name": name or member.name})


def _result(project: Project, snapshots: Mapping[str, Snapshot]) -> dict[str, Any]:
    members = [snapshot.row() for snapshot in snapshots.values()]
    return {"metric": project.contest.metric.name, "members": members, "computed": project.computed()}
