"""`upload`: send a submission to Kaggle, and note its public score."""

import time
from collections.abc import Callable
from typing import Any

from oofstack import kaggle_command
from oofstack.competition.errors import UserError
from oofstack.competition.hashing import digest
from oofstack.kaggle_command import Listed
from oofstack.project import open_project
from oofstack.request import Request
from oofstack.submissions import note_public_score, past_submission, past_submissions
from oofstack.workspace import SUBMISSION, Workspace

POLL_SECONDS = 5.0
LISTING_SECONDS = 20.0
"""How long a new submission may take to appear in the list."""


def upload(request: Request, number: int | None, message: str | None, wait: float) -> dict[str, Any]:
    """A day allows few submissions, so a file that Kaggle lists already is not sent again, unless it failed."""
    with open_project(request) as project:
        slug, workspace = project.contest.settings.kaggle, project.workspace
        if slug is None:
            raise UserError("This workspace names no Kaggle competition. Give its name, as in --kaggle titanic.")
        record = _current(workspace) if number is None else past_submission(workspace, number)
    number, file, mark = record["number"], workspace.folder / record["file"], f"[oofstack {record['digest'][:8]}]"
    if not file.exists() or digest(file.read_bytes()) != record["digest"]:
        raise UserError(f"{file} is no longer submission {number}. Write it again with `oofstack submission`.")

    def listed() -> list[Listed]:
        return [one for one in kaggle_command.submissions(slug) if mark in one.description]

    def poll(done: Callable[[list[Listed]], bool], seconds: float) -> list[Listed]:
        end = time.monotonic() + seconds
        while not done(rows := listed()) and time.monotonic() < end:
            time.sleep(POLL_SECONDS)
        return rows

    rows = before = listed()
    sent = not before or before[0].status == "error"
    if sent:
        estimate = "" if record["score"] is None else f", cross-validated {record['metric']} {record['score']:.5g}"
        printed = kaggle_command.submit(slug, file, f"{message or record['name'] + estimate} {mark}")
        if (rows := poll(lambda now: now != before, LISTING_SECONDS)) == before:
            raise UserError(f"Kaggle does not list submission {number}. Its command said: {printed.strip()[-600:]}")
    if rows[0].status == "pending":
        rows = poll(lambda now: not now or now[0].status != "pending", wait) or rows
    found = rows[0]
    if found.status == "error":
        raise UserError(f"Kaggle could not score submission {number}. The competition's submissions page says why.")
    if found.public is not None:
        with workspace.locked(request.progress.tell):
            note_public_score(workspace, number, found.public)
    facts = {"status": found.status, "score": record["score"], "public": found.public}
    return {"competition": slug, "number": number, "file": str(file), "sent": sent, **facts}


def _current(workspace: Workspace) -> dict[str, Any]:
    path = workspace.folder / SUBMISSION
    if not path.exists():
        raise UserError(f"There is no {SUBMISSION} yet. Make one with `oofstack run`.")
    content = digest(path.read_bytes())
    for record in reversed(past_submissions(workspace)):
        if record["digest"] == content:
            return dict(record)
    raise UserError(
        f"{path} has been edited, or is an unfinished run's. Give a number from `oofstack leaderboard`, or run again."
    )
