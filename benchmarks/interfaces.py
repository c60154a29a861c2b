"""Every command and built-in block through make, the command and Python, beside the bare library calls that it needs.

    python benchmarks/interfaces.py [NAME ...] [--rows 2000 500000] [--shapes narrow wide classes text]
                                    [--through python command make]

Start-up is left out: from each time is taken that of the same call on 200 rows, for the baseline too. A ratio is given
where the gap is over 50 ms. The worst come last. `upload` needs Kaggle, and is not timed.
"""

import argparse
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tomlkit
from bare_blocks import BLOCKS, Table, beside
from bare_commands import LEAVES, ROUNDS, SETTINGS, Script

from oofstack import Competition

SHAPES = {"narrow": (12, 2, False), "wide": (300, 2, False), "classes": (12, 20, False), "text": (12, 2, True)}
"""Numeric columns, classes, and whether there is prose."""
START_UP_ROWS = 200
PARAMETERS = {name: {"table": "side", "on": "k0"} for name in ("joined", "aggregates")}
PARAMETERS |= {name: {"by": "k0", "time": "day"} for name in ("lags", "rolling")}
COMMANDS: dict[str, tuple[str, Callable[[Competition, Path], Any]]] = {
    "init": ("", lambda comp, _: comp.init()),
    "train": ("", lambda comp, _: comp.train()),
    "diagnose": ("", lambda comp, _: comp.diagnose()),
    "blend": ("", lambda comp, _: comp.blend()),
    "stack": ("", lambda comp, _: comp.stack()),
    "submission": ("", lambda comp, _: comp.submission()),
    "predict": (
        "../data/test.csv --out new.csv",
        lambda comp, data: comp.predict(data / "test.csv").to_csv(comp.workspace / "new.csv"),
    ),
    "explain": ("0", lambda comp, _: comp.explain(0)),
    "export": ("", lambda comp, _: comp.export()),
    "report": ("", lambda comp, _: comp.report()),
    "ablate": ("--columns x0 --model small", lambda comp, _: comp.ablate(columns="x0", model="small")),
    "tune": (
        "small --grid num_leaves=4,12 --keep 1",
        lambda comp, _: comp.tune("small", grid={"num_leaves": [4, 12]}, keep=1),
    ),
    "select": ("--method gain --blocks raw", lambda comp, _: comp.select("gain", blocks="raw")),
    "import": (
        "mate --oof export/small-oof.csv --test export/small-test.csv",
        lambda comp, _: comp.import_predictions("mate", *sorted(comp.workspace.glob("export/small-*.csv"))),
    ),
    "leaderboard": ("", lambda comp, _: comp.leaderboard()),
    "status": ("", lambda comp, _: comp.status()),
    "clean": ("", lambda comp, _: comp.clean()),
    "run": ("", lambda comp, _: comp.run()),
}
"""In an order in which each finds what it needs. `run` starts from an empty store."""


def write_tables(folder: Path, rows: int, shape: str) -> None:
    (columns, classes, prose), random, count = SHAPES[shape], np.random.default_rng(0), rows * 5 // 4
    frame = pd.DataFrame(random.normal(size=(count, columns)).round(4)).add_prefix("x")
    target = pd.qcut(frame.x0 + frame.x1 * frame.x2 + random.normal(size=count), classes, labels=False)
    frame = frame.assign(x3=frame.x3.mask(random.random(count) < 0.1), x4=random.integers(0, 30, count))
    codes = np.array([f"{'ABC'[number % 3]}/{number}" for number in range(max(rows // 100, 12))])
    frame = frame.assign(k0=random.choice(codes, count), k1=random.choice(list("abcdefgh"), count))
    for name in ("day", "other day"):
        frame[name] = pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 1000, count), "D")
    if prose:
        words = np.array(["".join(letters) for letters in random.choice(list("aeioubcdfglmnprst"), (5000, 6))])
        frame["review"] = [" ".join(row) for row in words[(5000 * random.random((count, 20)) ** 3).astype(int)]]
    frame.insert(0, "id", np.arange(count))
    folder.mkdir(parents=True)
    frame[:rows].assign(target=target).to_csv(folder / "train.csv", index=False)
    frame[rows:].to_csv(folder / "test.csv", index=False)
    pd.DataFrame({"k0": codes, "size": random.normal(size=len(codes))}).to_csv(folder / "side.csv", index=False)


def new_workspace(data: Path, folder: Path) -> Competition:
    member = {"model": "lightgbm", "blocks": ["raw"], "rounds": ROUNDS, **SETTINGS}
    settings = {"data": str(data), "metric": "logloss", "models": [], "tables": {"side": "side.csv"}}
    settings["members"] = {name: member | {"num_leaves": leaves} for name, leaves in LEAVES.items()}
    settings["blocks"] = {name: own | {"enabled": False} for name, own in PARAMETERS.items()}
    folder.mkdir()
    (folder / "competition.toml").write_text(tomlkit.dumps(settings))
    comp = Competition(workspace=folder, quiet=True)
    comp.init()
    return comp


def calls(data: Path, through: str, names: list[str]) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Each call in turn, with its workspace made ready. Those that are not named are there for the ones after them."""
    folder = data.with_name(through)
    needed = list(COMMANDS)[: max((at + 1 for at, name in enumerate(COMMANDS) if name in names), default=0)]
    if through == "bare":
        folder.mkdir()
        script = Script(data, folder)
        script.init()

        def block(name: str) -> None:
            made = beside(BLOCKS[name](Table(script.stored("train"), pd.read_csv(data / "side.csv"))))
            made.to_feather(folder / "block", compression="uncompressed")

        yield from ((name, partial(block, name)) for name in BLOCKS if name in names)
        yield from ((name, script.call(name)) for name in needed)
        return
    comp = new_workspace(data, folder)
    blocks = {
        name: ("features", f"--blocks {name}", partial(comp.found, blocks=name)) for name in BLOCKS if name in names
    }
    commands = {name: (name, COMMANDS[name][0], partial(COMMANDS[name][1], comp, data)) for name in needed}
    for name, (stage, flags, method) in (blocks | commands).items():
        if name in ("init", "run"):
            shutil.rmtree(folder / ".oofstack")
            for result in ("submission.csv", "summary.json", "report.html"):
                (folder / result).unlink(missing_ok=True)
        ours = [sys.executable, "-m", "oofstack"]
        line = {
            "command": [*ours, stage, *flags.split()],
            "make": ["make", stage, f"ARGS={flags}", f"OOFSTACK={shlex.join(ours)}"],
        }
        yield (
            name,
            method
            if through == "python"
            else partial(subprocess.run, line[through], cwd=folder, check=True, capture_output=True),
        )


def seconds(shape: str, rows: int, through: list[str], names: list[str]) -> pd.DataFrame:
    """(name, interface)."""
    found: dict[str, dict[str, float]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        write_tables(Path(scratch, "data"), rows, shape)
        for interface in ["bare", *through]:
            for name, call in calls(Path(scratch, "data"), interface, names):
                started = time.perf_counter()
                call()
                found.setdefault(interface, {})[name] = time.perf_counter() - started
    return pd.DataFrame(found).loc[names]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=[*BLOCKS, *COMMANDS])
    parser.add_argument("--rows", nargs="+", type=int, default=[2000, 500_000])
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument(
        "--through", nargs="+", choices=["python", "command", "make"], default=["python", "command", "make"]
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    seconds(options.shapes[0], START_UP_ROWS, ["python"], options.names)  # loads the libraries
    start_up = {shape: seconds(shape, START_UP_ROWS, options.through, options.names) for shape in options.shapes}
    tables = {
        (shape, rows): (seconds(shape, rows, options.through, options.names) - start_up[shape]).clip(lower=0.001)
        for shape, rows in product(options.shapes, options.rows)
    }
    table = pd.concat(tables)
    worst = table[options.through].max(axis=1)
    table["ratio"] = (worst / table["bare"]).where(worst - table["bare"] > 0.05)
    print(table.sort_values("ratio", na_position="first").round(2).to_string(na_rep=""))


if __name__ == "__main__":
    main()
