"""`predict`: the saved pipeline, applied to new rows."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from oofstack.competition.columns import unseen_levels
from oofstack.competition.errors import UserError
from oofstack.competition.submission import submission_bytes
from oofstack.features.graph import RowSet
from oofstack.finals import LATEST, final_answers, reopen_final
from oofstack.project import Project, open_project
from oofstack.request import Request


def predict(request: Request, source: Path | pd.DataFrame, without: Sequence[str] = ()) -> pd.DataFrame:
    """In the submission's shape, by the ensemble of the newest submission less the members named in `without`."""
    with open_project(request) as project:
        return _predict(project, source, without)


def predict_file(request: Request, source: Path, out: Path, without: Sequence[str] = ()) -> dict[str, Any]:
    with open_project(request) as project:
        project.check_destination(out)
        frame = _predict(project, source, without)
        path = project.workspace.write_result(out.resolve(), submission_bytes(frame), project.tell)
        return {"files": [str(path)], "rows": len(frame)}


def _predict(project: Project, source: Path | pd.DataFrame, without: Sequence[str]) -> pd.DataFrame:
    record = project.workspace.read(LATEST)
    if record is None:
        raise UserError("There is nothing to predict with yet. Run `oofstack run` first.")
    frame, ids = project.contest.read_rows(source, project.tell)
    for note in unseen_levels(project.store.get(project.contest.train), frame):
        project.tell(note)
    rows = RowSet("new", project.store.put(frame))
    if project.graph.test and rows.ref == project.graph.test.ref:
        rows = project.graph.test
    answers = final_answers(project, reopen_final(project, record, without), rows, len(frame))
    return project.contest.submission(answers, ids)
