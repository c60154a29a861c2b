"""Writing the submission, and keeping every one with its recipe and scores."""

from itertools import count
from pathlib import Path
from typing import Any

from oofstack.competition.atomic import write_atomically
from oofstack.competition.errors import UserError
from oofstack.competition.hashing import digest
from oofstack.competition.submission import submission_bytes
from oofstack.finals import LATEST, Final, final_answers, keep_final
from oofstack.project import Project
from oofstack.snapshots import now
from oofstack.workspace import SUBMISSION, Workspace


def submit(project: Project, final: Final, *, interim: bool = False) -> Path | None:
    """Make this the ensemble that `predict` applies, and write its file if there are test rows."""
    contest, workspace, test = project.contest, project.workspace, project.graph.test
    if test is None:
        keep_final(project, final, LATEST)
        return None
    content = submission_bytes(contest.submission(final_answers(project, final, test, len(contest.test_ids))))
    if not interim:
        _archive(project, final, content)
    keep_final(project, final, LATEST)
    return workspace.write_result(SUBMISSION, content, project.tell)


def past_submissions(workspace: Workspace) -> list[dict[str, Any]]:
    return workspace.read_all("submissions")


def past_submission(workspace: Workspace, number: int) -> dict[str, Any]:
    record: dict[str, Any] | None = workspace.read(f"submissions/{number:04}")
    if record is None:
        raise UserError(f"There is no submission {number}. `oofstack leaderboard` lists them.")
    return record


def note_public_score(workspace: Workspace, number: int, score: float) -> None:
    workspace.write(f"submissions/{number:04}", past_submission(workspace, number) | {"public": score})


def _archive(project: Project, final: Final, content: bytes) -> None:
    workspace, past = project.workspace, past_submissions(project.workspace)
    if any(one["digest"] == digest(content) and (workspace.folder / one["file"]).exists() for one in past):
        return
    for number in count(past[-1]["number"] + 1 if past else 1):
        file = f"submissions/{number:04}-{final.name}.csv"
        if not (workspace.folder / file).exists() or (workspace.folder / file).read_bytes() == content:
            break
    write_atomically(workspace.folder / file, content)
    recipes = {name: snapshot.recipe for name, snapshot in final.snapshots.items()}
    facts = {
        "number": number,
        "file": file,
        "date": now(),
        "digest": digest(content),
        "public": None,
        "recipes": recipes,
    }
    workspace.write(f"submissions/{number:04}", final.record(project) | facts)
