"""What ablations cost, on generated tables, each figure beside its bound.

    python benchmarks/ablation.py [--cases edit eight quick] [--rows 20000] [--quick-rows 300000] [--quick-columns 500]

Every figure is the wall time of a fresh `oofstack` process. Start-up is that of an ablation with nothing to compute.
One cross-validation is `oofstack train` of a member with the probe's settings, less that command's own time with
nothing to compute. There is no test file, so that `train` predicts nothing more than an ablation does.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from oofstack.ablation_arms import probe_member
from oofstack.project import open_project
from oofstack.request import Request


def write_table(folder: Path, rows: int, columns: int) -> None:
    random = np.random.default_rng(0)
    values = random.normal(size=(columns, rows))
    signal = values[0] * values[1] + np.tanh(values[2:12]).sum(axis=0) / 2
    table = {"id": np.arange(rows), **{f"x{number}": column for number, column in enumerate(values)}}
    table["target"] = (signal + random.logistic(size=rows) > 0).astype(int)
    (folder / "data").mkdir()
    pd.DataFrame(table, copy=False).to_parquet(folder / "data" / "train.parquet", use_dictionary=False)


def write_blocks(folder: Path, count: int, first: str = "*") -> None:
    """Products of neighbouring columns, of which only the first is useful. `first` is its operator."""
    lines = ["from oofstack import block"]
    for number in range(count):
        value = f"rows['x{2 * number}'] {'*' if number else first} rows['x{2 * number + 1}']"
        lines += ["@block", f"def pair_{number}(rows):", f"    return {{'pair {number}': {value}}}"]
    (folder / "work").mkdir(exist_ok=True)
    (folder / "work" / "blocks.py").write_text("\n".join(lines) + "\n")


def timed(folder: Path, *arguments: str) -> tuple[float, Any]:
    command = [sys.executable, "-m", "oofstack", *arguments, "--workspace", "work", "--json"]
    started = time.perf_counter()
    ended = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if ended.returncode:
        raise SystemExit(ended.stderr)
    return time.perf_counter() - started, json.loads(ended.stdout)


def cross_validation(folder: Path, seed: int) -> float:
    """`seed` is not the ablation's own, so that neither reuses the other's fits."""
    with open_project(Request(folder=folder / "work")) as project:
        entry = probe_member(project, quick=False).entry() | {"seed": seed}
    command = ["train", entry.pop("model"), "--name", f"seed-{seed}", *(f"--set={key}={entry[key]}" for key in entry)]
    fresh, stored = (timed(folder, *command)[0] for _ in range(2))
    return fresh - stored


def show(title: str, seconds: float, bound: float, made_of: str = "") -> None:
    print(f"{title}: {seconds:.1f} s, bound {bound:.1f} s{made_of}: {'met' if seconds <= bound else 'MISSED'}")


def prepare(folder: Path, rows: int, blocks: int) -> None:
    write_table(folder, rows, 30)
    write_blocks(folder, blocks)
    timed(folder, "init", "data", "--target", "target")
    timed(folder, "features", "--blocks", "default")


def edit(folder: Path, options: argparse.Namespace) -> None:
    """Medians over three edits."""
    prepare(folder, options.rows, 1)
    timed(folder, "ablate", "pair_0")
    measured = []
    for number in (1, 2, 3):
        write_blocks(folder, 1, first=f"* {number + 1} *")
        seconds, result = timed(folder, "ablate", "pair_0")
        measured.append([seconds, timed(folder, "ablate", "pair_0")[0], cross_validation(folder, number)])
    seconds, start_up, one = np.median(measured, axis=0)
    show("A verdict after an edit", seconds, start_up + 1.5 * one, f" ({start_up:.1f} + 1.5 x {one:.1f})")
    print(f"  computed: {result['computed']}")


def eight(folder: Path, options: argparse.Namespace) -> None:
    """One cross-validation is the mean of one before the ablations and one after."""
    prepare(folder, options.rows, 8)
    before = cross_validation(folder, 1)
    seconds, result = timed(folder, "ablate", *(f"pair_{number}" for number in range(8)))
    one = (before + cross_validation(folder, 2)) / 2
    show("Eight ablations, start-up included", seconds, 9 * 1.2 * one, f" (9 x 1.2 x {one:.1f})")
    print(f"  blocks recomputed: {len(result['computed']['blocks'])}, bound 0")


def quick(folder: Path, options: argparse.Namespace) -> None:
    write_table(folder, options.quick_rows, options.quick_columns)
    write_blocks(folder, 1)
    opening = timed(folder, "init", "data", "--target", "target")[0]
    seconds, result = timed(folder, "ablate", "--quick")
    show(f"--quick on {options.quick_rows:,} x {options.quick_columns}", seconds, 30)
    print(f"  verdicts: { {row['name']: row['verdict'] for row in result['rows']} }")
    (folder / "work").rename(folder / "opened")
    write_blocks(folder, 1)
    cold = timed(folder, "ablate", "data", "--target", "target", "--quick")[0]
    print(f"  in a new workspace, with the first reading of the file: {cold:.1f} s (reading alone: {opening:.1f} s)")


def main() -> None:
    cases = {"edit": edit, "eight": eight, "quick": quick}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--quick-rows", type=int, default=300_000)
    parser.add_argument("--quick-columns", type=int, default=500)
    options = parser.parse_args()
    for name in options.cases:
        with tempfile.TemporaryDirectory() as folder:
            cases[name](Path(folder).resolve(), options)


if __name__ == "__main__":
    main()
