"""`init`: a new workspace's competition.toml, blocks.py and Makefile."""

import shlex
import sys
from importlib import resources
from typing import Any

from oofstack.competition.atomic import write_atomically
from oofstack.project import open_project
from oofstack.request import Request
from oofstack.workspace import BLOCKS, SETTINGS


def init(request: Request) -> dict[str, Any]:
    with open_project(request) as project:
        folder, contest, written = project.workspace.folder, project.contest, [SETTINGS]
        command = (
            f"OOFSTACK ?= $(if $(shell command -v oofstack),oofstack,{shlex.quote(sys.executable)} -m oofstack)\n\n"
        )
        for name, head, template in ((BLOCKS, "", "blocks.txt"), ("Makefile", command, "stages.mk")):
            if not (folder / name).exists():
                write_atomically(
                    folder / name, head + resources.files("oofstack").joinpath("templates", template).read_text()
                )
                written.append(name)
        settings = contest.settings.model_dump(mode="json")
        return {
            "workspace": str(folder),
            "written": written,
            "settings": settings,
            "inferred": contest.inferred,
            "notes": contest.notes,
        }
