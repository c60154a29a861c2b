"""Kills, damage, full disks and second runs cost only the steps in flight, and nothing of the user's."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from tables import competition, regression

from oofstack import Competition, UserError, block


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    comp = competition(tmp_path_factory.mktemp("unbroken"), regression(1200))
    comp.run()
    return comp


@pytest.fixture
def comp(unbroken, tmp_path):
    return Competition(workspace=shutil.copytree(unbroken.workspace, tmp_path / "copy"), quiet=True)


def start(unbroken, workspace):
    options = ["--target", "y", "--metric", "rmse", "--folds", "3", "--models", "linear,lightgbm", "--json"]
    command = [sys.executable, "-m", "oofstack", "run", unbroken.workspace.parent / "data", "--workspace", workspace]
    return subprocess.Popen(
        [*command, *options],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's background jobs ignore Ctrl-C
    )


def await_steps(process, workspace, count):
    while process.poll() is None and len(list(workspace.glob(".oofstack/steps/*.json"))) < count:
        time.sleep(0.002)


def submission(workspace):
    return (workspace / "submission.csv").read_bytes()


def resume(unbroken, workspace):
    settings = {"target": "y", "metric": "rmse", "folds": 3, "models": ["linear", "lightgbm"]}
    return Competition(unbroken.workspace.parent / "data", workspace=workspace, quiet=True, **settings).run()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_a_run_killed_at_a_random_moment_resumes_to_the_same_bytes(unbroken, tmp_path, seed):
    random, steps = np.random.default_rng(seed), len(list(unbroken.workspace.glob(".oofstack/steps/*.json")))
    process = start(unbroken, tmp_path)
    await_steps(process, tmp_path, random.integers(1, steps))
    time.sleep(random.uniform(0, 0.02))
    process.kill()
    process.communicate()
    resume(unbroken, tmp_path)
    assert submission(tmp_path) == submission(unbroken.workspace)


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.slow
def test_no_worker_outlives_its_parent_and_finished_work_is_kept(unbroken, tmp_path, sent):
    process = start(unbroken, tmp_path)
    await_steps(process, tmp_path, 12)
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(sent)
    errors = process.communicate(timeout=60)[1]  # ends once every holder of the pipes has
    assert children
    assert not [
        child for child in children if child.is_running() and child.status() != psutil.STATUS_ZOMBIE and child.wait(30)
    ]
    if sent == signal.SIGINT:
        assert process.returncode == 130
        assert "Traceback" not in errors
    kept = {file: file.stat().st_mtime_ns for file in tmp_path.glob(".oofstack/values/[!.]*")}
    resume(unbroken, tmp_path)
    assert len(kept) > 12
    assert kept == {file: file.stat().st_mtime_ns for file in kept}
    assert submission(tmp_path) == submission(unbroken.workspace)


@pytest.mark.slow
def test_two_runs_in_one_workspace_compute_each_thing_once(unbroken, tmp_path):
    outputs = [process.communicate()[0] for process in [start(unbroken, tmp_path), start(unbroken, tmp_path)]]
    assert sorted(bool(json.loads(output)["computed"]["models"]) for output in outputs) == [False, True]
    assert submission(tmp_path) == submission(unbroken.workspace)


def test_a_step_whose_worker_dies_is_run_again(tmp_path):
    marker = str(tmp_path / "died")

    @block
    def fatal(rows):
        if not Path(marker).exists():
            Path(marker).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return {"twice": 2 * rows["x0"]}

    assert "twice" in competition(tmp_path, regression(200)).features().fit
    assert Path(marker).exists()


def test_a_full_disk_is_a_clear_error_and_costs_only_the_steps_in_flight(oofstack, unbroken, comp, monkeypatch):
    shutil.rmtree(comp.workspace / ".oofstack/steps")
    write_bytes, left = Path.write_bytes, iter(range(25))

    def filling_up(path, content):
        if next(left, None) is None:
            write_bytes(path, content[: len(content) // 2])
            raise OSError(errno.ENOSPC, "No space left on device", str(path))
        return write_bytes(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", filling_up)
        assert "No space left" in oofstack("run", "--workspace", comp.workspace, status=2)
    assert submission(comp.workspace) == submission(unbroken.workspace)
    assert "raw" not in comp.run()["computed"]["blocks"]
    assert submission(comp.workspace) == submission(unbroken.workspace)


@pytest.mark.parametrize("pattern", ["values/*", "steps/*", "[!f]*.json", "snapshots/*"])
@pytest.mark.parametrize(
    "damage",
    [lambda old: old[: len(old) // 2], lambda old: old[:-9] + bytes([old[-9] ^ 1]) + old[-8:]],
    ids=["cut", "flipped"],
)
def test_damaged_files_are_noticed_and_rebuilt(unbroken, comp, pattern, damage):
    for file in (comp.workspace / ".oofstack").glob(pattern):
        file.write_bytes(damage(file.read_bytes()))
    comp.run()
    assert submission(comp.workspace) == submission(unbroken.workspace)


def test_damage_that_predict_finds_is_mended_by_the_next_run(comp):
    comp.run()
    for file in comp.workspace.glob(".oofstack/values/*"):
        if b'"fits"' in file.read_bytes():
            file.write_bytes(b"damaged")
    with pytest.raises(UserError, match="damaged"):
        comp.predict(regression(3, seed=5))
    assert comp.run()["computed"]["models"]
    assert len(comp.predict(regression(3, seed=5))) == 3


def test_a_newer_format_is_refused_untouched(oofstack, comp):
    def stamps():
        return {file: file.stat().st_mtime_ns for file in comp.workspace.rglob("*")}

    (comp.workspace / ".oofstack/format.json").write_text('{"format": 99}')
    before = stamps()
    for command in ("run", "clean", "status"):
        assert "format 99" in oofstack(command, "--workspace", comp.workspace, status=2)
    assert stamps() == before


def test_nothing_of_the_users_is_overwritten_or_cleaned_away(unbroken, comp):
    comp.import_predictions("mate", np.zeros(1100), np.zeros(100))
    own = {"blocks.py": "# mine\n", "Makefile": "# mine\n", "notes.txt": "mine", "submissions/mine.csv": "id\n"}
    for name, text in {**own, "submission.csv": "edited by hand"}.items():
        (comp.workspace / name).write_text(text)
    with (comp.workspace / "competition.toml").open("a") as settings:
        settings.write("# my remark\n")
    comp.init()
    comp.run(seed=1)
    comp.clean(everything=True)
    assert {name: (comp.workspace / name).read_text() for name in own} == own
    assert (comp.workspace / "submission-edited-1.csv").read_text() == "edited by hand"
    assert "# my remark" in (comp.workspace / "competition.toml").read_text()
    assert (comp.workspace / "submissions/0001-run.csv").read_bytes() == submission(unbroken.workspace)
    assert (comp.oof("mate")["mate"] == 0).all()


def test_a_folder_with_the_users_own_submission_is_refused(tmp_path):
    comp = competition(tmp_path, regression(200))
    comp.workspace.mkdir()
    (comp.workspace / "submission.csv").write_text("mine")
    with pytest.raises(UserError, match="not written by oofstack"):
        comp.run()
    assert (comp.workspace / "submission.csv").read_text() == "mine"
