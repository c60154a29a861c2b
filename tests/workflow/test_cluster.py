"""A real Dask scheduler and worker processes on 127.0.0.1 give what a local run gives."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from distributed import Client
from tables import competition, regression

from oofstack import Competition, UserError, block
from oofstack.competition import cluster, cluster_host

pytestmark = pytest.mark.slow

LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
BLOCKS = """
from pathlib import Path
from oofstack import block

@block(files=["factor.txt"])
def scaled(rows):
    from shaping import bend
    return {"scaled": bend(rows["x1"] * rows["x2"]) * float(Path("factor.txt").read_text())}
"""


class Cluster:
    def __init__(self, folder):
        self.folder, self.processes = folder, []
        self.start("scheduler", "--port", "0", "--scheduler-file", folder / "scheduler.json")
        wait_for(lambda: (folder / "scheduler.json").exists() and (folder / "scheduler.json").read_text())
        self.address = json.loads((folder / "scheduler.json").read_text())["address"]
        self.client = Client(self.address, set_as_default=False)

    def start(self, *arguments, **variables):
        command = [sys.executable, "-m", "dask", *map(str, arguments), *LOOPBACK]
        self.processes.append(subprocess.Popen(command, cwd=self.folder, env=os.environ | variables))
        return self.processes[-1]

    def add_worker(self, *options, **variables):
        before = len(self.client.nthreads())
        process = self.start(
            "worker", self.address, "--nthreads", 1, "--local-directory", self.folder, *options, **variables
        )
        self.client.wait_for_workers(before + 1, timeout=120)
        return process

    def close(self):
        self.client.close()
        for process in reversed(self.processes):
            kill(process)


def wait_for(condition):
    end = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.02)


def kill(process):
    if process.poll() is None:
        for one in [psutil.Process(process.pid), *psutil.Process(process.pid).children()]:
            one.kill()
        process.wait()


@pytest.fixture
def dask(tmp_path_factory):
    started = Cluster(tmp_path_factory.mktemp("cluster"))
    yield started
    started.close()


def with_blocks(folder, **settings):
    comp = competition(folder, regression(900), models=["linear", "lightgbm", "xgboost", "mlp"], **settings)
    comp.workspace.mkdir()
    files = {"blocks.py": BLOCKS, "factor.txt": "3", "shaping.py": "def bend(values):\n    return values ** 3\n"}
    for name, text in files.items():
        (comp.workspace / name).write_text(text)
    return comp


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    comp = with_blocks(tmp_path_factory.mktemp("local"))
    comp.run()
    return (comp.workspace / "submission.csv").read_bytes()


@contextmanager
def watching(monkeypatch, before_order):
    submit = cluster.ClusterExecutor.submit

    def watched(executor, key, order):
        submit(executor, key, order)
        before_order(executor)

    with monkeypatch.context() as patch:
        patch.setattr(cluster.ClusterExecutor, "submit", watched)
        yield


def test_it_gives_the_local_predictions_and_sends_each_input_to_a_worker_once(dask, local, tmp_path, monkeypatch):
    dask.add_worker(), dask.add_worker()
    sent, ask = [], cluster.ClusterExecutor._ask

    def counted(executor, host, function, *arguments):
        sent.extend([(host.address, arguments[0])] if function is cluster_host.receive else [])
        return ask(executor, host, function, *arguments)

    monkeypatch.setattr(cluster.ClusterExecutor, "_ask", counted)
    comp = with_blocks(tmp_path, cluster=dask.address)
    assert "scaled" in comp.run()["computed"]["blocks"]
    assert (comp.workspace / "submission.csv").read_bytes() == local
    comp.train("lightgbm", name="again", num_leaves=5)
    assert len({address for address, _ in sent}) == 2
    assert len(sent) == len(set(sent))


def test_values_of_several_pieces_arrive_whole_in_both_directions(dask, tmp_path):
    @block
    def many(rows):
        return {f"times {factor}": factor * rows["x0"] for factor in range(1200)}

    @block
    def total(rows, many):
        return {"total": many["times 1"] + many["times 1199"]}

    dask.add_worker()
    competition(tmp_path, regression(2100), cluster=dask.address).features("many")
    kill(dask.processes[-1])
    wait_for(lambda: not dask.client.nthreads())
    dask.add_worker()
    fit = competition(tmp_path, regression(2100), cluster=dask.address).features(["raw", "total"]).fit
    assert max(path.stat().st_size for path in tmp_path.rglob("*.arrow")) > cluster_host.PIECE_BYTES
    assert fit["total"].to_numpy() == pytest.approx(1200 * fit["x0"].to_numpy())


def test_a_worker_has_no_use_for_the_workspace(dask, tmp_path, monkeypatch):
    """Each step runs in the worker's own folder, on the worker's own store."""
    dask.add_worker()
    comp = competition(tmp_path, regression(200), cluster=dask.address)
    comp.workspace.mkdir()
    (comp.workspace / "blocks.py").write_text(
        "import os\nfrom oofstack import block\n\n@block\ndef place(rows):\n    return {os.getcwd(): rows['x0']}\n"
    )
    assert Path(comp.features("place").fit.columns[0]).is_relative_to(dask.folder)
    stored = {path.name for path in dask.folder.rglob("values/*")}
    assert stored & {path.name for path in comp.workspace.rglob("values/*.arrow")}


def test_a_worker_killed_half_way_costs_only_its_steps(dask, local, tmp_path, monkeypatch):
    workers, orders = {}, []
    for _ in range(2):
        process = dask.add_worker("--no-nanny")
        workers |= {address: process for address in dask.client.nthreads() if address not in workers}

    def kill_the_latest(executor):
        key, host, _ = list(executor._busy.values())[-1]
        orders.append(key)
        if len(orders) == 30:
            kill(workers[host.address])

    comp = with_blocks(tmp_path, cluster=dask.address)
    with watching(monkeypatch, kill_the_latest):
        assert not comp.run()["failed"]
    assert (comp.workspace / "submission.csv").read_bytes() == local
    assert len(dask.client.nthreads()) == 1
    assert len(orders) - len(set(orders)) == 1


def test_a_budget_frees_the_workers_of_what_would_never_end(dask, tmp_path):
    dask.add_worker(), dask.add_worker()
    comp = competition(tmp_path, regression(200), cluster=dask.address, models=["linear"])
    comp.run()
    (comp.workspace / "blocks.py").write_text(
        "import time\nfrom oofstack import model\n\nmodel('endless', fit=lambda X, y: time.sleep(999), predict=print)\n"
    )
    assert "budget ran out" in comp.run(budget=8)["failed"]["endless"]
    wait_for(lambda: not any(dask.client.run(lambda dask_worker: len(dask_worker.active_keys)).values()))


def test_another_library_version_is_named(dask, tmp_path):
    other = tmp_path / "site" / "lightgbm-3.0.0.dist-info"
    other.mkdir(parents=True)
    (other / "METADATA").write_text("Name: lightgbm\nVersion: 3.0.0\n")
    dask.add_worker(PYTHONPATH=os.pathsep.join([str(other.parent), *os.environ.get("PYTHONPATH", "").split()]))
    with pytest.raises(UserError, match=r"differs in lightgbm \(3.0.0 there, 4"):
        competition(tmp_path, regression(200), cluster=dask.address).run()


def test_a_cluster_without_workers_or_whose_scheduler_dies_is_a_clear_error(dask, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "WORKERLESS_SECONDS", 0.5)
    comp = competition(tmp_path, regression(200), cluster=dask.address)
    with pytest.raises(UserError, match="has no workers"):
        comp.run()
    dask.add_worker()
    with watching(monkeypatch, lambda _: kill(dask.processes[0])), pytest.raises(UserError, match="No Dask scheduler"):
        comp.run()
    assert Competition(workspace=comp.workspace, quiet=True).run()["submission"]


@pytest.mark.parametrize("call", ["submit", "run"])
def test_a_scheduler_lost_just_before_a_call_is_a_clear_error(dask, tmp_path, monkeypatch, call):
    dask.add_worker()
    original = getattr(Client, call)

    def too_late(client, *arguments, **keywords):
        client.close()  # as Dask does once it has given its scheduler up
        return original(client, *arguments, **keywords)

    monkeypatch.setattr(Client, call, too_late)
    with pytest.raises(UserError, match="No Dask scheduler"):
        competition(tmp_path, regression(200), cluster=dask.address).run()


def test_an_unreachable_scheduler_is_a_clear_error(oofstack, demo_data, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.5)
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unlistening.getsockname()[1]}"
        error = oofstack("run", demo_data, "--workspace", tmp_path, "--metric", "auc", "--cluster", address, status=2)
    assert f"No Dask scheduler answers at {address}" in error
