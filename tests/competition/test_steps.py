"""The store, its formats, and the coordinator's promises."""

import time

import numpy as np
import pandas as pd
import pytest

from oofstack.competition import executor
from oofstack.competition.coordinator import Coordinator, StepError
from oofstack.competition.executor import LocalExecutor
from oofstack.competition.steps import Step
from oofstack.competition.store import Store
from oofstack.competition.truth import Truth


def coordinator(folder):
    return Coordinator(Store(folder), LocalExecutor())


def constant(value):
    return {"value": abs(value)}


def doubled(value):
    return {"value": 2 * value}


def chain(start):
    first = Step("block", "first", "", constant, params={"value": start})
    return Step("block", "second", "", doubled, {"value": first["value"]})


def test_values_come_back_as_they_went_in(tmp_path):
    store = Store(tmp_path)
    frame = pd.DataFrame({"id": [2**60 + 1, 2], "x": [0.1, np.nan], "kind": pd.Categorical(["a", None])})
    pd.testing.assert_frame_equal(store.get(store.put(frame)), frame)
    nested = {"bytes": b"\0", ("a", 1): [1.5, None, (True,)], "truth": Truth("regression", np.array([[2.0**53]]))}
    found = store.get(store.put(nested))
    assert found.pop("truth").labels == nested.pop("truth").labels
    assert found == nested


def test_a_step_follows_the_content_of_its_inputs_not_how_they_were_made(tmp_path):
    def computed(start):
        running = coordinator(tmp_path)
        assert running.get(chain(start)["value"]) == 2 * abs(start)
        return [step.subject for step in running.computed]

    assert [computed(3), computed(3), computed(-3), computed(4)] == [
        ["first", "second"],
        [],
        ["first"],
        ["first", "second"],
    ]


def test_a_failure_names_its_step_and_fails_what_depends_on_it(tmp_path):
    with pytest.raises(StepError, match="'first' failed: TypeError"):
        coordinator(tmp_path).run([chain("text")])


def test_a_deadline_abandons_the_steps_in_flight(tmp_path):
    running, endless = coordinator(tmp_path), Step("model", "endless", "", lambda: time.sleep(10_000))
    running.add([endless])
    list(running.advance(lambda: 0.0))
    assert not running.ended(endless)
    assert running.get(chain(1)["value"]) == 2


def test_workers_are_fresh_processes_with_one_thread_each(tmp_path, monkeypatch):
    def look():
        import sys

        import threadpoolctl

        return {
            "seen": [
                hasattr(sys, "inherited"),
                {pool["num_threads"] for pool in threadpoolctl.threadpool_info()} == {1},
            ]
        }

    executor.dismiss_workers()
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    monkeypatch.setattr("sys.inherited", True, raising=False)  # a forked worker would have it
    assert coordinator(tmp_path).get(Step("model", "look", "", look, libraries=("lightgbm",))["seen"]) == [False, True]


def test_no_more_jobs_run_than_the_container_has_cores(monkeypatch):
    monkeypatch.setattr(executor, "cpu_count", lambda: 3)
    assert [LocalExecutor(jobs).capacity for jobs in (None, 2, 64)] == [3, 2, 3]


@pytest.mark.parametrize(("platform", "processes"), [("darwin", 2), ("linux", 1)])
def test_on_macos_torch_and_the_boosters_keep_to_separate_processes(platform, processes, monkeypatch):
    worker = executor._Worker(pool=None, libraries={"lightgbm"})
    monkeypatch.setattr("sys.platform", platform)
    assert worker.suits(["xgboost"])
    assert worker.suits(["torch"]) == (processes == 1)
