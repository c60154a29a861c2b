"""report.html: one page that needs no script and no network."""

from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

from oofstack.analysis.findings import conclusions
from oofstack.analysis.survey import survey
from oofstack.display import spell
from oofstack.finals import Final
from oofstack.project import Project
from oofstack.report import ensemble_sections, error_sections
from oofstack.report.charts import templates
from oofstack.report.tables import Data, Parts, rough
from oofstack.workspace import REPORT

MOST_FINDINGS = 3
"""Of one kind, at the top of the page. The sections list them all."""


def write_report(project: Project, final: Final, summary: dict[str, Any]) -> Path:
    """The page of a run, which trains nothing for it."""
    return Path(make_report(project, final, summary, train=False)["report"])


def make_report(project: Project, final: Final, summary: Data, *, train: bool) -> dict[str, Any]:
    """Writes the page. Returns its path as "report", with its "analyses", "findings" and "next_steps"."""
    contest = project.contest
    analyses = survey(project, final, train=train)
    drawn = conclusions(analyses, summary, contest.settings)
    page = (
        templates()
        .get_template("page.jinja")
        .render(
            name=project.workspace.folder.name,
            style=files("oofstack.report").joinpath("page.css").read_text("utf-8"),
            score=_score(summary),
            about=_about(project, summary),
            findings=_leading(drawn["findings"]),
            next_steps=drawn["next_steps"],
            sections={title: found for title, parts in _sections(summary, analyses).items() if (found := list(parts))},
        )
    )
    path = project.workspace.write_result(REPORT, page.encode(errors="replace"), project.tell)
    return {"report": str(path), "analyses": analyses, **drawn}


def _sections(summary: Data, analyses: Data) -> Mapping[str, Parts]:
    def ensemble() -> Parts:
        if "diversity" in analyses:
            yield from ensemble_sections.diversity(analyses["diversity"], len(summary["members"]))
        yield from ensemble_sections.weights(summary)

    return {
        "Leaderboard": ensemble_sections.leaderboard(summary),
        "Ensemble": ensemble(),
        "Ablations": ensemble_sections.ablations(analyses),
        "Where the error is": error_sections.segments(analyses),
        "Classification": error_sections.classification(analyses),
        "Residuals": error_sections.residuals(analyses),
        "Learning curves": ensemble_sections.learning(analyses),
        "Importance": ensemble_sections.importance(analyses),
        "What the search kept": ensemble_sections.search(analyses),
        "Data": error_sections.data(analyses),
        "Left out": (f"The analysis “{name}” failed. {why}" for name, why in analyses["failed"].items()),
    }


def _leading(findings: list[Data]) -> list[Data]:
    shown: list[Data] = []
    for kind in dict.fromkeys(finding["kind"] for finding in findings):
        own = [finding for finding in findings if finding["kind"] == kind]
        shown += own[:MOST_FINDINGS]
        if rest := [finding["subject"] for finding in own[MOST_FINDINGS:]]:
            shown.append(
                {"kind": kind, "text": f"And {len(rest)} more: {', '.join(rest[:10])}{', …' * (len(rest) > 10)}"}
            )
    return shown


def _score(summary: Data) -> str:
    cv = summary["cv"]
    if cv["score"] is None:
        return f"{summary['metric']}: no score"
    error = "" if cv["stderr"] is None else f" ± {rough(cv['stderr'])}"
    return f"{summary['metric']} {'about ' * cv['approximate']}{spell(cv['score'])}{error}"


def _about(project: Project, summary: Data) -> str:
    contest, secondary = project.contest, summary["cv"]["secondary"]
    better = "Higher" if summary["higher_is_better"] else "Lower"
    rows = contest.own_rows
    used = sum(bool(member["weight"]) for member in summary["members"])
    return (
        f"The cross-validated score of “{summary['chosen']}”, with its standard error. {better} is better. "
        f"{f'Also {spell(secondary)}. ' * bool(secondary)}It uses {used} of {len(summary['members'])} members. "
        f"The task is {summary['task']}, for “{spell(summary['target'])}”, on {rows:,} "
        f"rows and {len(contest.kinds):,} columns."
    )
