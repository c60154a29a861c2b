"""`report`: the page, with the analyses that need training of their own."""

from typing import Any

from oofstack.project import open_project
from oofstack.report.page import make_report
from oofstack.request import Request
from oofstack.stages.run import default_final


def report(request: Request) -> dict[str, Any]:
    with open_project(request) as project:
        made = make_report(project, *default_final(project), train=True)
        steps = [
            f"{number}. {step['text']}" + (f" Try: {step['command']}" if step["command"] else "")
            for number, step in enumerate(made["next_steps"], 1)
        ]
        notes = [*(finding["text"] for finding in made["findings"]), *steps]
        return made | {"files": [made["report"]], "notes": notes, "computed": project.computed()}
