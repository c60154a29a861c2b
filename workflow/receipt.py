"""The note that lets a run with nothing to do end at once, without loading pandas or the user's code."""

import json
import sys
from collections.abc import Iterable
from importlib import util
from pathlib import Path
from typing import Any

from oofstack.competition import extensions
from oofstack.request import Request
from oofstack.workspace import BLOCKS, REPORT, SETTINGS, SUBMISSION, SUMMARY

PACKAGES = ("oofstack", "oofstack.competition", "oofstack.features", "oofstack.models", "oofstack.ensembles")


def stored_summary(request: Request) -> dict[str, Any] | None:
    """The last run's summary, if all that it depended on is as it was."""
    workspace = request.workspace
    receipt = workspace.read("receipt")
    if not receipt or request.force or not only_files_matter(request):
        return None
    same_options = all(
        value in (receipt["chosen"].get(name), receipt["asked"].get(name)) for name, value in _asked(request).items()
    )
    if not same_options or receipt["setup"] != _setup(request) or receipt["files"] != _stamps(receipt["files"]):
        return None
    summary: dict[str, Any] = json.loads((workspace.folder / SUMMARY).read_bytes())
    return summary | {"computed": {"blocks": [], "models": []}}


def leave_receipt(request: Request, chosen: dict[str, Any], inputs: Iterable[Path], opened: int) -> None:
    """`opened` is the time, by the file system's clock, at which the run began to read its inputs."""
    folder, private = request.workspace.folder, request.workspace.private
    read = _stamps([*inputs, folder / BLOCKS])
    if not any(stamp and stamp[2] > opened for stamp in read.values()):
        ours = [*(folder / name for name in (SETTINGS, SUBMISSION, SUMMARY, REPORT)), private / "snapshots"]
        request.workspace.write(
            "receipt",
            {"chosen": chosen, "asked": _asked(request), "setup": _setup(request), "files": read | _stamps(ours)},
        )


def only_files_matter(request: Request) -> bool:
    """DataFrames, and blocks that a script or a notebook defines, have no file whose stamp would show a change."""
    return request.frames is None and not request.members and not extensions.defined_in_process()


def _asked(request: Request) -> dict[str, Any]:
    """The options as they were spelt, which may differ from how competition.toml spells them."""
    return dict(json.loads(json.dumps(request.chosen, default=repr)))


def _setup(request: Request) -> list[Any]:
    """Installed packages show in the names of their metadata folders, which are far quicker to list than to read."""
    folders = [Path(entry) for entry in sys.path if entry.endswith("-packages")]
    installed = sorted(path.name for folder in folders for path in folder.glob("*-info"))
    specs = filter(None, map(util.find_spec, PACKAGES))
    source = sorted(path for spec in specs for path in Path(spec.origin or "").parent.rglob("*.py"))
    return [str(request.workspace.folder), sys.version, installed, list(_stamps(source).values())]


def _stamps(paths: Iterable[Path | str]) -> dict[str, list[int] | None]:
    """The time of the last change counts too, since copying a file can keep its size and its time of writing."""
    found = {str(path): Path(path).stat() if Path(path).exists() else None for path in paths}
    return {path: stat and [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns] for path, stat in found.items()}
