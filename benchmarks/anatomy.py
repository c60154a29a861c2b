"""What each part of a default run costs and gains, on a folder of tasks.

For each task: the share of the steps' seconds that search and blocks took, and the submission's test error over that
of LightGBM on raw columns and over that of the member with the best cross-validated score.
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
from task_folder import Task, find_tasks, geometric_mean

from oofstack import Competition
from oofstack.competition.store import Store


def dissect(task: Task) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        data = task.copy_public_files(Path(scratch, "data"))
        comp = Competition(data, workspace=Path(scratch, "workspace"), metric=task.spec["metric"], quiet=True)

        def error(source: str | None) -> float:
            return task.error(Path(comp.submission(source)["submission"]))

        summary = comp.run()
        steps = list(Store(comp.workspace / ".oofstack").records())
        in_blocks = sum(step.seconds for step in steps if step.name.startswith("block "))
        best = (max if summary["higher_is_better"] else min)(summary["members"], key=lambda member: member["score"])
        whole, best_alone = error(None), error(best["name"])
        comp.train("lightgbm", name="plain", blocks=["raw"])
        return {
            "blocks' share": in_blocks / sum(step.seconds for step in steps),
            "over raw LightGBM": whole / error("plain"),
            "over best member": whole / best_alone,
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("only", nargs="*")
    options = parser.parse_args()
    table = pd.DataFrame({task.folder.name: dissect(task) for task in find_tasks(options.tasks, options.only)}).T
    table.loc["geometric mean"] = table.apply(geometric_mean)
    print(table.round(4).to_string())
