"""`leaderboard`: every snapshot, kept ensemble and submission."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from oofstack.project import open_project
from oofstack.request import Request
from oofstack.snapshots import Snapshot
from oofstack.submissions import note_public_score, past_submissions
from oofstack.summary import jsonable


def leaderboard(request: Request, public: Mapping[int, float] = {}) -> dict[str, Any]:
    """`public` gives submissions, by number, the scores that the competition's leaderboard showed."""
    with open_project(request) as project:
        contest, workspace = project.contest, project.workspace
        for number, score in public.items():
            note_public_score(workspace, number, score)
        latest = project.snapshots.latest()

        def note(snapshot: Snapshot) -> str:
            differences = {
                "other rows": snapshot.rows_key != contest.rows_key,
                "other folds": snapshot.plan_key != contest.plan.key,
                f"scored by {snapshot.metric}": snapshot.metric != contest.metric.name,
                "replaced": latest[snapshot.name] is not snapshot,
            }
            return ", ".join(name for name, holds in differences.items() if holds)

        def rank(snapshot: Snapshot) -> float:
            comparable = snapshot.metric == contest.metric.name and snapshot.rows_key == contest.rows_key
            return contest.metric.error(snapshot.score) if comparable and snapshot.score is not None else np.inf

        members = [snapshot.row() | {"note": note(snapshot)} for snapshot in sorted(project.snapshots.all(), key=rank)]
        shown = ("number", "file", "name", "metric", "score", "public", "date", "members", "weights")
        ensembles, submissions = (
            [{key: record[key] for key in shown if key in record} for record in records]
            for records in (workspace.read_all("ensembles"), past_submissions(workspace))
        )
        pairs = np.array(
            [(one["score"], one["public"]) for one in submissions if None not in (one["score"], one["public"])]
        )
        tracking = np.corrcoef(pairs.T)[0, 1] if len(pairs) > 2 and pairs.std(axis=0).all() else None
        result = {
            "members": members,
            "ensembles": ensembles,
            "submissions": submissions,
            "public_correlation": tracking,
        }
        return {"metric": contest.metric.name, **jsonable(result)}
