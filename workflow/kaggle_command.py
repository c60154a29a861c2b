"""Kaggle, through its own command. Importing its library would sign in, and might end this process."""

import csv
import shutil
import subprocess
import sys
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path

from oofstack.competition.errors import UserError


@dataclass(frozen=True)
class Listed:
    """A row of the competition's list of your submissions."""

    description: str
    status: str
    """pending, complete or error."""
    public: float | None


def download(slug: str, folder: Path) -> Path:
    """The competition's zip, or else the folder, if the command has left other files there."""
    _call("download", slug, "-p", str(folder))
    archive = folder / f"{slug}.zip"
    return archive if archive.exists() else folder


def submit(slug: str, file: Path, description: str) -> str:
    """What the command printed. Some versions end well after a refusal, so only the list can confirm it."""
    return _call("submit", slug, "-f", str(file), "-m", description)


def submissions(slug: str) -> list[Listed]:
    """The newest first."""
    lines = _call("submissions", slug, "--csv").splitlines()
    rows = csv.DictReader(dropwhile(lambda line: "publicScore" not in line, lines), restval="")  # past any warning
    return [
        Listed(row["description"], row["status"].rpartition(".")[2].lower(), _number(row["publicScore"]))
        for row in rows
    ]


def _number(text: str) -> float | None:
    return None if text in ("", "None") else float(text)


def _call(action: str, slug: str, *options: str) -> str:
    command = shutil.which("kaggle") or shutil.which("kaggle", path=Path(sys.executable).parent)
    if command is None:
        raise UserError("There is no `kaggle` command. Install it with `pip install kaggle`, and sign in to it.")
    arguments = [command, "competitions", action, "-c", slug, *options]
    done = subprocess.run(arguments, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise UserError(
            f"`kaggle competitions {action}` failed for {slug!r}: {(done.stdout + done.stderr).strip()[-600:]}\n"
            "Check the name, that you are signed in, and that you have accepted the competition's rules."
        )
    return done.stdout
