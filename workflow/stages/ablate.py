"""`ablate`: did it help? A gain, an interval and a verdict for blocks, columns, settings and members."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from oofstack.ablation_arms import Arms, probe_member
from oofstack.ablation_bench import Bench, make_bench
from oofstack.ablation_members import Pair, compared, left_out
from oofstack.analysis import comparison
from oofstack.competition.errors import UserError, listing, unknown
from oofstack.models.member import Member
from oofstack.project import Project, open_project
from oofstack.request import Request
from oofstack.snapshots import now
from oofstack.stages.train import base_member
from oofstack.summary import jsonable
from oofstack.workspace import BLOCKS, Workspace

KEPT = "ablations"
HOLD_OUT_REPEATS = 3
"""One fit cannot show how much the seed matters."""


def ablate(
    request: Request,
    blocks: Sequence[str] | None = None,
    *,
    columns: Sequence[str] | None = None,
    members: Sequence[str] | None = None,
    compare: Sequence[str] | None = None,
    candidates: bool = False,
    settings: Mapping[str, Any] | None = None,
    model: str | None = None,
    quick: bool = False,
    repeats: int | None = None,
    history: bool = False,
) -> dict[str, Any]:
    """With nothing named, each of the baseline's blocks is left out in turn."""
    if history:
        return _history(request.workspace)
    if repeats is not None and (not isinstance(repeats, int) or repeats < 1):
        raise UserError(f"`repeats` cannot be {repeats!r}. Give a whole number from 1 up.")
    whole_members = bool(members or compare)
    varied = bool(blocks or columns or candidates or settings)
    if model and whole_members and not varied:
        raise UserError("--model names the judge of blocks, columns and settings. Leave it out to judge members.")
    with open_project(request) as project:
        judge = _judge(project, model, quick=quick)
        if (
            repeats is None
            and len(project.contest.plan.folds) == 1
            and not whole_members
            and not _is_tuned(project, judge)
        ):
            repeats = HOLD_OUT_REPEATS
        bench = make_bench(project, quick=quick, repeats=repeats)
        pairs = chain(
            _varied(bench, judge, blocks or (), columns or (), settings or {}, candidates=candidates)
            if varied or not whole_members
            else (),
            left_out(bench, list(dict.fromkeys(members))) if members else (),
            [compared(bench, compare)] if compare else (),
        )
        rows = _rows(bench, pairs)
        notes = [*bench.notes, *_readings(bench, rows)]
        record = jsonable(
            {"date": now(), "metric": bench.contest.metric.name, "quick": quick, "rows": rows, "notes": notes}
        )
        if rows:
            _keep(project.workspace, record)
        return {**record, "history": False, "repeats": bench.contest.plan.repeats, "computed": project.computed()}


def _judge(project: Project, model: str | None, *, quick: bool) -> Member:
    if model is None:
        return probe_member(project, quick=quick)
    known = [*project.roster.members(), *project.roster.all_families]
    if model not in known:
        raise unknown("member or family", model, known)
    return base_member(project, model)


def _is_tuned(project: Project, member: Member) -> bool:
    return any(runner.member.picks for runner in project.roster.runner(member).lineage)


def _varied(
    bench: Bench,
    judge: Member,
    blocks: Sequence[str],
    columns: Sequence[str],
    settings: Mapping[str, Any],
    *,
    candidates: bool,
) -> Iterator[Pair]:
    arms = Arms(bench, judge)
    if not (blocks or columns or settings or candidates):
        blocks = arms.present()
    if candidates and not arms.registry.candidates:
        bench.notes.append(f"There are no candidates. Declare one in {BLOCKS} with @block(enabled=False).")
    trials = [
        *map(arms.block, dict.fromkeys([*blocks, *(arms.registry.candidates if candidates else ())])),
        *map(arms.column, dict.fromkeys(columns)),
        *([arms.setting(settings)] if settings else []),
    ]
    if not trials:
        return
    bench.validate(runner for trial in trials for runner in (trial.having, trial.lacking))
    bench.notes += [*arms.held_fixed(trials), *arms.notes]
    for trial in trials:
        yield Pair(trial.name, trial.kind, *(bench.answers(bench.oof(arm)) for arm in (trial.having, trial.lacking)))


def _rows(bench: Bench, pairs: Iterable[Pair]) -> list[dict[str, Any]]:
    """The largest gain first."""
    contest = bench.contest
    measured = [
        (
            pair.name,
            pair.kind,
            comparison.compare(contest.metric, contest.truth, contest.plan, pair.having, pair.lacking),
        )
        for pair in pairs
    ]
    rows = []
    for (name, kind, one), p_value in zip(
        measured, comparison.holm([one.p_value for *_, one in measured]), strict=True
    ):
        if not math.isfinite(one.gain):
            raise UserError(f"The metric {contest.metric.name} gives no score on these folds. Check it, or the target.")
        row = {"name": name, "gain": one.gain, **dict(zip(("low", "high"), one.interval, strict=True))}
        row |= {
            "verdict": comparison.verdict(one.gain, p_value),
            "stderr": one.stderr,
            "p_value": p_value,
            "kind": kind,
        }
        rows.append(row | dict(zip(("score_with", "score_without"), one.scores, strict=True)))
    return sorted(rows, key=lambda row: -row["gain"])


def _readings(bench: Bench, rows: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    if not rows:
        return
    yield f"Gains are in {bench.contest.metric.name}, positive when the thing helps, each with its own 95% interval."
    unclear = [row for row in rows if row["verdict"] == "unclear"]
    if near := [row["name"] for row in unclear if row["low"] > 0 or row["high"] < 0]:
        yield (
            f"The interval leaves out zero for {listing(near)}, but among {len(rows)} comparisons that may be chance "
            "(Holm's correction), so the verdict is unclear."
        )
    if same := [row["name"] for row in unclear if row["low"] == row["high"] == 0]:
        yield f"No difference at all in any fold: {listing(same)}."
    if untold := [row["name"] for row in unclear if math.isnan(row["stderr"])]:
        yield f"Too few folds can be scored for an interval: {listing(untold)}. Use fewer folds."
    if len(unclear) > len(same) + len(untold):
        yield f"--repeats {bench.contest.plan.repeats + 2} may sharpen an unclear verdict."


def _keep(workspace: Workspace, record: Mapping[str, Any]) -> None:
    """Asking again for the latest answer adds no second record of it."""
    earlier = workspace.read_all(KEPT)
    if not earlier or {**earlier[-1], "date": record["date"]} != record:
        numbers = (int(path.stem) for path in (workspace.private / KEPT).glob("[0-9]*.json"))
        workspace.write(f"{KEPT}/{max(numbers, default=0) + 1:04}", record)


def _history(workspace: Workspace) -> dict[str, Any]:
    """It reads neither the data nor the user's code."""
    records = workspace.read_all(KEPT)
    rows = [row | {key: one[key] for key in ("date", "metric", "quick")} for one in records for row in one["rows"]]
    notes = [] if records else ["No ablation has been run yet."]
    if dates := [record["date"] for record in records if record["quick"]]:
        notes.append(f"Quick screens: {listing(dict.fromkeys(dates))}.")
    metrics = list(dict.fromkeys(record["metric"] for record in records))
    if len(metrics) > 1:
        notes.append(f"The metric has changed between these ({listing(metrics)}); --json gives each row's.")
    return {
        "rows": rows,
        "notes": notes,
        "metric": records[-1]["metric"] if records else None,
        "quick": False,
        "history": True,
        "computed": {"blocks": [], "models": []},
    }
