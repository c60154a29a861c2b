"""What more workers would give a run: its measured steps and bytes, replayed on a cluster of any size.

    python benchmarks/cluster.py DATA METRIC [--megabytes 100] [--overhead 0.02]

The run itself is local. In the replay each worker has one core, a step goes to the worker that can start it soonest,
and all inputs and results pass through the coordinator's one link, as they do on a cluster. What the run spent outside
its steps, on starting, reading and the ensemble, is added as it was.
"""

import argparse
import tempfile
import time
from pathlib import Path

from oofstack.competition.coordinator import Coordinator
from oofstack.competition.steps import Step, leaves
from oofstack.project import open_project
from oofstack.request import Request
from oofstack.stages.run import default_final


def replay(coordinator: Coordinator, workers: int, bytes_per_second: float, overhead: float) -> tuple[float, int]:
    """Seconds, and bytes moved."""
    left = [step for step in coordinator.done if step.kind in ("block", "model")]
    ends: dict[Step, float] = {}
    free, held, link, moved = [0.0] * workers, [set() for _ in range(workers)], 0.0, 0

    def size(refs: set) -> int:
        return sum(coordinator.store.path(ref).stat().st_size for ref in refs)

    while left:
        ready = {one: max(map(ends.get, one.upstream()), default=0) for one in left if set(one.upstream()) <= set(ends)}
        step = min(ready, key=ready.__getitem__)
        inputs, outputs = set(leaves(coordinator.refs(step.inputs))), set(coordinator.done[step].parts.values())
        chosen = min(range(workers), key=lambda at: (max(free[at], ready[step]), size(inputs - held[at])))
        travelling = size(inputs - held[chosen]) + size(outputs)
        carrying = travelling / bytes_per_second + overhead
        link = max(link, ready[step]) + carrying
        free[chosen] = ends[step] = max(link, free[chosen] + carrying) + coordinator.done[step].seconds
        held[chosen] |= inputs | outputs
        moved += travelling
        left.remove(step)
    return max(ends.values()), moved


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("metric")
    parser.add_argument("--megabytes", type=float, default=100, help="the link's speed, per second")
    parser.add_argument("--overhead", type=float, default=0.02, help="the coordinator's seconds for each step")
    options = parser.parse_args()
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        with open_project(Request(options.data.resolve(), Path(scratch), {"metric": options.metric})) as project:
            default_final(project)
        seconds, coordinator = time.perf_counter() - started, project.coordinator
        work = sum(record.seconds for record in coordinator.done.values())
        outside = seconds - replay(coordinator, coordinator.executor.capacity, float("inf"), 0)[0]
        print(
            f"Measured: {seconds:.0f} s, of which {outside:.0f} s outside {len(coordinator.done)} steps of {work:.0f} s"
        )
        for workers in (2, 10, 100):
            within, moved = replay(coordinator, workers, options.megabytes * 1e6, options.overhead)
            print(f"{workers} workers: {outside + within:.0f} s, {moved / 1e6:,.0f} MB moved")


if __name__ == "__main__":
    main()
