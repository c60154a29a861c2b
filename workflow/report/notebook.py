"""The plots that go with a result's tables in a notebook."""

from collections.abc import Callable

from oofstack.report import ensemble_sections, error_sections
from oofstack.report.charts import Chart, templates
from oofstack.report.tables import Data, Parts


def _report(result: Data) -> Parts:
    sections = (error_sections.classification, error_sections.residuals, ensemble_sections.learning)
    for section in (*sections, ensemble_sections.importance):
        yield from section(result["analyses"])


PLOTS: dict[str, Callable[[Data], Parts]] = {
    **dict.fromkeys(("run", "submission", "blend", "stack"), ensemble_sections.weights),
    "diagnose": ensemble_sections.diversity,
    "ablate": lambda result: ensemble_sections.intervals("Gains, with their 95% intervals", result["rows"]),
    "report": _report,
}


def figures(command: str, result: Data) -> str:
    charts = [part for part in PLOTS[command](result) if isinstance(part, Chart)] if command in PLOTS else []
    page = '{% from "charts.jinja" import figure %}<div>{% for chart in charts %}{{ figure(chart) }}{% endfor %}</div>'
    return templates().from_string(page).render(charts=charts) if charts else ""
