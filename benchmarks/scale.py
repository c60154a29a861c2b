"""Whole runs on large generated tables: seconds, the peak memory of all processes together, and the test error.

    python benchmarks/scale.py ROWS [--columns 30] [--classes 2] [--levels 1000] [--budget 0] [--parquet]

A sixth of the columns are categories, the largest with `--levels` levels. There are a tenth as many test rows. Memory
is the sum of each process's resident size, so a mapped file counts in each process that has read it.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from sklearn.metrics import log_loss

PIECE_CELLS = 10_000_000


def piece(start: int, rows: int, options: argparse.Namespace) -> pa.Table:
    fixed, random = np.random.default_rng(0), np.random.default_rng(start + 1)
    sizes = np.geomspace(options.levels, 4, min(options.columns // 6, 20)).astype(int)
    numbers = random.normal(size=(options.columns - len(sizes), rows))
    codes = [(size * random.random(rows) ** 2).astype(int) for size in sizes]
    effects = [fixed.normal(size=size)[own] for size, own in zip(sizes, codes, strict=True)]
    causes = np.stack([*numbers[:4], numbers[4] * numbers[5], np.sin(2 * numbers[6]), *effects[:3]])
    logits = fixed.normal(0, 0.5, (options.classes, len(causes))) @ causes
    columns = {"id": np.arange(start, start + rows)} | {f"x{at}": own.round(6) for at, own in enumerate(numbers)}
    for at, own in enumerate(codes):
        columns[f"k{at}"] = pc.binary_join_element_wise("v", pa.array(own).cast("string"), "")
    return pa.table(columns | {"target": (logits + random.gumbel(size=logits.shape)).argmax(axis=0)})


def write_tables(folder: Path, options: argparse.Namespace) -> np.ndarray:
    """Returns the test rows' labels."""
    suffix, writer = ("parquet", pyarrow.parquet.ParquetWriter) if options.parquet else ("csv", pyarrow.csv.CSVWriter)
    test, step = piece(options.rows, options.rows // 10, options), PIECE_CELLS // options.columns
    with writer(folder / f"train.{suffix}", test.schema) as file:
        for start in range(0, options.rows, step):
            file.write_table(piece(start, min(step, options.rows - start), options))
    with writer(folder / f"test.{suffix}", test.drop_columns("target").schema) as file:
        file.write_table(test.drop_columns("target"))
    return test["target"].to_numpy()


def measured(command: list[str | Path]) -> tuple[float, int]:
    """Seconds, and peak bytes."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(one.memory_info().rss for one in [process, *process.children(recursive=True)]))
        time.sleep(0.1)
    if process.returncode:
        raise SystemExit(process.returncode)
    return time.perf_counter() - started, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", type=int)
    for name, default in {"columns": 30, "classes": 2, "levels": 1000, "budget": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--parquet", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        data, workspace = Path(scratch, "data"), Path(scratch, "workspace")
        data.mkdir()
        labels = write_tables(data, options)
        flags = ["--workspace", workspace, "--metric", "logloss", "--budget", str(options.budget)]
        seconds, peak = measured([sys.executable, "-m", "oofstack", "run", data, *flags])
        predicted = pd.read_csv(workspace / "submission.csv").drop(columns="id")
        members = json.loads((workspace / "summary.json").read_text())["members"]
    constant = np.tile(np.bincount(labels) / len(labels), (len(labels), 1))
    print(
        f"{seconds:.0f} s, {peak / 1e9:.2f} GB, {len(members)} members; test log loss "
        f"{log_loss(labels, predicted):.4f}, where a constant has {log_loss(labels, constant):.4f}"
    )


if __name__ == "__main__":
    main()
