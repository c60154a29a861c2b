"""report.html."""

from pathlib import Path
from typing import Any

from oofstack.display import Result
from oofstack.finals import Final
from oofstack.project import Project
from oofstack.workspace import REPORT


def write_report(project: Project, final: Final, summary: dict[str, Any]) -> Path:
    page = f'<!doctype html><meta charset="utf-8"><title>oofstack</title>{Result("run", summary)._repr_html_()}'
    return project.workspace.write_result(REPORT, page.encode(), project.tell)
