"""What the analyses found that needs attention, and what to try next, the most pressing first."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from shlex import join
from typing import Any

from oofstack.analysis.learning import HIGH_BIAS, HIGH_VARIANCE, MORE_DATA
from oofstack.competition.settings import Settings
from oofstack.snapshots import IMPORTED

Data = Mapping[str, Any]
MOST_STEPS = 5


@dataclass(frozen=True)
class Step:
    text: str
    arguments: tuple[str, ...] = ()
    """Of an `oofstack` command, to be run in the workspace."""


@dataclass(frozen=True)
class Finding:
    kind: str
    subject: str
    text: str
    remedy: Step


def conclusions(analyses: Data, summary: Data, settings: Settings) -> dict[str, Any]:
    """The "findings", and up to five "next_steps": a remedy for each kind of finding, then other openings."""
    found = [
        *_leaks(analyses, settings),
        *_duplicates(analyses),
        *_drift(analyses),
        *_errors(analyses),
        *_members(analyses),
        *_majority(analyses, summary),
    ]
    first = {finding.kind: finding.remedy for finding in reversed(found)}
    remedies = [first[kind] for kind in dict.fromkeys(finding.kind for finding in found)]
    steps = [*remedies, *_openings(analyses, summary, settings)][:MOST_STEPS]
    return {
        "findings": [{"kind": one.kind, "subject": one.subject, "text": one.text} for one in found],
        "next_steps": [
            {"text": step.text, "command": join(["oofstack", *step.arguments]) if step.arguments else None}
            for step in steps
        ],
    }


def _suspects(analyses: Data, name: str) -> list[Data]:
    return [row for row in analyses.get(name, []) if row["suspect"]]


def _leaks(analyses: Data, settings: Settings) -> Iterator[Finding]:
    for leak in _suspects(analyses, "leaks"):
        name, share = leak["column"], f"{leak['explained']:.0%} of the target's variance"
        if leak["id"]:
            text = f"The id “{name}” gives the target away: its order alone explains {share}."
            remedy = Step(
                f"Find out why “{name}” follows the target. If the rows are in order of time, or come in groups, "
                "the folds should respect that: see --time and --group."
            )
        else:
            text = f"The column “{name}” gives the target away: alone, it explains {share}."
            dropped = [word for column in (*settings.drop, name) for word in ("--drop", column)]
            advice = f"Check that “{name}” is known before the outcome, in the test rows too. If not, drop it."
            remedy = Step(advice, ("run", *dropped))
        yield Finding("leak", name, text, remedy)


def _duplicates(analyses: Data) -> Iterator[Finding]:
    if (copies := analyses.get("duplicates")) and copies["suspect"]:
        text = f"{copies['rows']:,} rows ({copies['share']:.0%}) have a duplicate in another fold."
        advice = (
            "Unless the test rows have as many duplicates, the score is flattered. Keep copies together with --group."
        )
        yield Finding("duplicates", "rows", text, Step(advice))


def _drift(analyses: Data) -> Iterator[Finding]:
    def remedy(name: str, date: bool = False) -> Step:
        if date:
            return Step(f"If the test rows come later, validate forward along “{name}”.", ("run", "--time", name))
        advice = f"See whether “{name}” earns its place, since it differs in the test rows. If not, drop it."
        return Step(advice, ("ablate", "--columns", name))

    drifting = _suspects(analyses, "drift")
    for row in drifting:
        shares = f"{row['train']:.0%} of training rows and {row['test']:.0%} of test rows"
        text = f"The column “{row['column']}” drifts: {row['rule']} in {shares}."
        yield Finding("drift", row["column"], text, remedy(row["column"], row["date"]))
    if not drifting and (told := analyses.get("adversarial")) and told["suspect"]:
        name = told["columns"][0]["column"]
        text = f"The test rows drift: a model tells them from training rows (AUC {told['auc']:.2f}), most by “{name}”."
        yield Finding("drift", name, text, remedy(name))


def _errors(analyses: Data) -> Iterator[Finding]:
    outliers = analyses.get("residuals", {}).get("outliers")
    if outliers and outliers["suspect"]:
        ids, count = outliers["ids"], outliers["rows"]
        subject = f"{count:,} outliers carry" if count > 1 else "One outlier carries"
        listed = ", ".join(ids) + ", …" * (count > len(ids))
        text = f"{subject} {outliers['error_share']:.0%} of the squared error: id {listed}."
        advice = "Look at the outliers. If they are errors, a member's rule option keeps them out of its fit."
        yield Finding("outliers", ", ".join(ids), text, Step(advice, ("explain", ids[0])))
    for row in _suspects(analyses, "segments"):
        text = (
            f"Error gathers in the segment “{row['rule']}”: {row['row_share']:.0%} of the rows carry "
            f"{row['loss_share']:.0%} of the loss, far more than is to be expected there."
        )
        advice = f"Find what sets the rows with “{row['rule']}” apart: a missing feature, or noisy labels."
        yield Finding("segment", row["rule"], text, Step(advice, ("diagnose", "--order", row["columns"][0])))


def _members(analyses: Data) -> Iterator[Finding]:
    for row in analyses.get("learning", []):
        name = row["member"]
        if row["reading"] == HIGH_VARIANCE:
            remedy = Step(f"Hold “{name}” back, with fewer rounds, larger leaves or a penalty.", ("tune", name))
            yield Finding("overfit", name, f"“{name}” is over-fitted (high variance): {row['why']}.", remedy)
        if row["reading"] == HIGH_BIAS:
            remedy = Step(f"Give “{name}” more rounds, more capacity or better features.", ("tune", name))
            yield Finding("underfit", name, f"“{name}” is under-fitted (high bias): {row['why']}.", remedy)


def _majority(analyses: Data, summary: Data) -> Iterator[Finding]:
    if (table := analyses.get("confusion")) and not table["beats_majority"]:
        label = table["majority_class"]
        text = (
            f"Accuracy ({table['accuracy']:.1%}) is no better than always answering the majority class "
            f"“{label}” ({table['majority']:.1%})."
        )
        advice = (
            "Look for features that tell the classes apart: so far one constant answer would score as well."
            if summary["metric"] == "accuracy"
            else f"Judge changes by {summary['metric']}, and not by accuracy, which says little here."
        )
        yield Finding("majority", label, text, Step(advice))


def _openings(analyses: Data, summary: Data, settings: Settings) -> Iterator[Step]:
    """Where more may be gained, though nothing is wrong."""
    weights = {member["name"]: member["weight"] for member in summary["members"]}
    latest = (analyses.get("ablations") or [{"rows": []}])[0]
    if hurting := [row["name"] for row in latest["rows"] if row["verdict"] == "hurts"]:
        yield Step(f"Leave out “{hurting[0]}”, which hurt in the latest ablation.")
    if not analyses["complete"]:
        yield Step("Add learning curves and adversarial validation to this page.", ("report",))
    leading = [row["column"] for row in analyses.get("importance", {}).get("columns", [])[:10]]
    kept = {row["name"] for row in analyses.get("search", [])}
    if name := next((name for name in leading if name in kept), None):
        advice = (
            f"The search found “{name}”, and the models lean on it. Pin it, and write more of its kind in blocks.py."
        )
        yield Step(advice, ("features", "--pin", name))
    if segment := next(
        (row for row in analyses.get("segments", []) if not row["suspect"] and row["ratio"] >= 1.5), None
    ):
        shares = f"{segment['row_share']:.0%} of the rows and {segment['loss_share']:.0%} of the loss"
        yield Step(f"Write a feature for the rows with “{segment['rule']}”, which hold {shares}.")
    hungry = [row for row in analyses.get("learning", []) if row["reading"] == MORE_DATA and weights[row["member"]]]
    if hungry:
        advice = (
            f"More data would help “{hungry[0]['member']}”: {hungry[0]['why']}. More folds give each fit more rows."
        )
        yield Step(advice, ("run", "--folds", "10") if settings.folds < 10 and not settings.holdout else ())
    if len(blocks := analyses.get("importance", {}).get("blocks", [])) > 1 and not latest["rows"]:
        weakest = f"“{blocks[-1]['block']}” has {blocks[-1]['share']:.0%} of the importance"
        yield Step(f"See which blocks earn their place: {weakest}.", ("ablate",))
    trained = [member["name"] for member in summary["members"] if member["family"] != IMPORTED and member["weight"]]
    main = max(trained, key=lambda name: weights[name], default=None)
    if main and not settings.members.get(main, {}).get("picks"):
        yield Step(f"Tune “{main}”, which has {weights[main]:.0%} of the ensemble's weight.", ("tune", main))
