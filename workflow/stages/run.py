"""`run` and `submission`: from the competition's files to submission.csv."""

import json
from typing import Any

from oofstack.competition.errors import UserError
from oofstack.competition.settings_file import read_settings
from oofstack.finals import Final, candidates, fit_final, kept_finals, reopen_final
from oofstack.project import Project, open_project
from oofstack.receipt import leave_receipt
from oofstack.report.page import write_report
from oofstack.request import Request
from oofstack.stages.train import train_all, train_named
from oofstack.submissions import submit
from oofstack.summary import summarise
from oofstack.workspace import SETTINGS, SUMMARY


def default_final(project: Project, *, submit_early: bool = False) -> tuple[Final, dict[str, Any]]:
    """Today's members under competition.toml's [ensemble], and its summary."""
    options = project.contest.settings.ensemble
    trainer = train_all(project, submit_early=submit_early)
    joining, kept_out = candidates(project, trainer.results(), options)
    final = fit_final(project, "run", joining, options)
    return final, summarise(project, final, kept_out) | {"failed": trainer.failed}


def run(request: Request) -> dict[str, Any]:
    with open_project(request) as project:
        final, summary = default_final(project, submit_early=True)
        summary |= {"submission": _written(project, final)}
        summary |= {"report": str(write_report(project, final, summary))}
        _write_summary(project, summary)
        settings = project.workspace.folder / SETTINGS
        if project.from_files_alone and not summary["failed"] and settings.read_bytes() == project.settings_text:
            leave_receipt(request, read_settings(settings), project.input_files(), project.opened)
        return summary


def submission(request: Request, source: str | None = None) -> dict[str, Any]:
    """`source` names an ensemble that `blend` or `stack` has kept, a member or a snapshot."""
    with open_project(request) as project:
        if project.contest.test is None:
            raise UserError("There is no test file, so there is nothing to submit. Name one with --test.")
        if source is None:
            final, summary = default_final(project, submit_early=True)
        else:
            final = _named(project, source)
            summary = summarise(project, final) | {"failed": {}}
        summary |= {"submission": _written(project, final)}
        _write_summary(project, summary)
        return summary


def _named(project: Project, name: str) -> Final:
    kept = kept_finals(project)
    if name in kept:
        return reopen_final(project, kept[name])
    project.snapshots.check_known(name, also=[*kept, *project.roster.members()])
    shaping = {
        key: value for key, value in project.contest.settings.ensemble.items() if key in ("rule", "clip", "round")
    }
    options = shaping | {"method": "weights", "weights": {name: 1}}
    return fit_final(project, name.replace("@", "-"), train_named(project, [name]), options)


def _written(project: Project, final: Final) -> str | None:
    path = submit(project, final)
    return str(path) if path else None


def _write_summary(project: Project, summary: dict[str, Any]) -> None:
    summary["computed"] = project.computed()
    project.workspace.write_result(SUMMARY, json.dumps(summary, indent=2).encode() + b"\n", project.tell)
