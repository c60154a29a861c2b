"""oofstack and its peers, one after the other on the same cores: test error against whole-process seconds.

A contender is oofstack, mlp (our MLP alone, on the default blocks) or one of peer.py's, with ":SECONDS" for a time
limit. A peer's ":same" is the time that the default run has just taken. Ratios are to the first contender, and "gap" is
the difference from its error in paired bootstrap standard errors of the test rows.

Every result is recorded with its submission. Those of peers are reused, unless --again names them. A peer may fail, as
when no model fits in its time. Its error ratio is then over the tasks that it finished, and it is retried next time.
"""

import argparse
import json
import math
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from sample_tasks import write_sample_tasks
from task_folder import Task, find_tasks, geometric_mean

OURS = ("oofstack", "mlp")
CONTENDERS = ["autogluon:240", "oofstack", "oofstack:240", "autogluon_v150:same", "flaml:same", "lightgbm"]


def play(task: Task, contender: str, peer_python: str, kept: Path) -> dict[str, float]:
    """One cold run, which for oofstack sees the three public files and the metric alone. Its submission is `kept`."""
    name, _, limit = contender.partition(":")
    with tempfile.TemporaryDirectory() as scratch:
        workspace = Path(scratch, "workspace")
        workspace.mkdir()
        submission = workspace / "submission.csv"
        if name in OURS:
            stage = ["submission", "--from", "alone"] if name == "mlp" else ["run"]
            command = [sys.executable, "-m", "oofstack", *stage, task.copy_public_files(Path(scratch, "data"))]
            command += ["--workspace", workspace, "--metric", task.spec["metric"], "--budget", limit or "0"]
        else:
            command = [peer_python, Path(__file__).with_name("peer.py"), name, limit or "0", task.folder, submission]
        if name == "mlp":
            (workspace / "competition.toml").write_text('[members.alone]\nmodel = "mlp"\n')
        started = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True)
        seconds = time.perf_counter() - started
        if done.returncode:
            print(f"{contender} failed on {task.folder.name}:\n{done.stderr[-3000:]}", file=sys.stderr)
            if name in OURS:
                raise SystemExit(1)
            return {"error": math.nan, "seconds": round(seconds, 1)}
        shutil.copy(submission, kept)
        return {"error": task.error(submission), "seconds": round(seconds, 1)}


def summarise(runs: pd.DataFrame, reference: str) -> pd.DataFrame:
    errors, seconds = (runs.pivot(index="task", columns="contender", values=name) for name in ("error", "seconds"))
    ratios = errors.div(errors[reference], axis=0)
    summary = {"finished": errors.count(), "error ratio": ratios.apply(geometric_mean), "tasks won": (ratios < 1).sum()}
    summary |= {"worst gap": runs.groupby("contender")["gap"].max(), "seconds": seconds.apply(geometric_mean)}
    return pd.DataFrame(summary).assign(**{"time ratio": lambda rows: rows["seconds"] / rows["seconds"][reference]})


def plot(summary: pd.DataFrame, reference: str, destination: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="Whole-process seconds", ylabel=f"Test error over {reference}'s")
    for contender, row in summary.iterrows():
        point = row["seconds"], row["error ratio"]
        axes.scatter(*point, color="tab:red" if str(contender).startswith(OURS) else "tab:blue")
        axes.annotate(str(contender), point, xytext=(0, 6), textcoords="offset points", ha="center")
    axes.margins(0.2)
    figure.savefig(destination, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contenders", nargs="*", default=CONTENDERS)
    parser.add_argument("--tasks", type=Path, help="a folder of tasks; by default, sample_tasks.py's")
    parser.add_argument("--only", nargs="*", default=[], help="names of tasks")
    parser.add_argument("--peer-python", default=".peers/bin/python")
    parser.add_argument("--out", type=Path, default=Path("bench-results"))
    parser.add_argument("--again", nargs="*", help="the contenders to run though recorded; by default, ours")
    options = parser.parse_args()
    options.out.mkdir(exist_ok=True)
    if options.tasks is None:
        write_sample_tasks(options.out / "tasks")
    again = [one for one in options.contenders if one.startswith(OURS)] if options.again is None else options.again
    record, runs = options.out / "runs.json", []
    recorded = json.loads(record.read_text()) if record.exists() else {}
    for task in find_tasks(options.tasks or options.out / "tasks", options.only):
        name = task.folder.name
        files = {one: options.out / f"{name} {one.replace(':', ' ')}.csv" for one in options.contenders}
        for contender, file in files.items():
            title = f"{name} {contender}"
            if contender in again or title not in recorded or math.isnan(recorded[title]["error"]):
                limited = contender
                if contender.endswith(":same"):
                    limited = contender.replace("same", str(recorded[f"{name} oofstack"]["seconds"]))
                recorded[title] = play(task, limited, options.peer_python, file)
                record.write_text(json.dumps(recorded, indent=1))
            gap = recorded[title]["error"] - recorded[f"{name} {options.contenders[0]}"]["error"]
            if abs(gap) > 0:
                gap /= task.paired_stderr(file, files[options.contenders[0]])
            runs.append({"task": name, "contender": contender, **recorded[title], "gap": round(gap, 1)})
            print(*runs[-1].values(), flush=True)
    summary = summarise(pd.DataFrame(runs), options.contenders[0])
    table = f"{pd.DataFrame(runs).to_string(index=False)}\n\n{summary.round(3).to_string()}\n"
    (options.out / "table.txt").write_text(table)
    plot(summary, options.contenders[0], options.out / "plot.png")
    print(summary.round(3).to_string())


if __name__ == "__main__":
    main()
