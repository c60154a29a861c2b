"""What a budget would pick, without spending one."""

from itertools import takewhile

import pytest
from tables import competition, regression

from oofstack.budget import _Scheduler
from oofstack.models.portfolio import default_plan, further_members
from oofstack.project import open_project
from oofstack.trainer import Trainer

FAMILIES = ["linear", "lightgbm", "xgboost", "mlp"]


@pytest.fixture
def project(tmp_path):
    with open_project(competition(tmp_path, regression(300), models=FAMILIES)._fresh()) as opened:
        yield opened


def test_only_the_fits_that_can_run_at_once_count(project, monkeypatch):
    scheduler, executor = _Scheduler(Trainer(project), 0.0, {}, True), project.coordinator.executor
    executor.capacity = 8
    for fits_in_memory, lanes in {100: 8, 3.5: 3, 0.5: 1}.items():
        executor.memory = fits_in_memory * project.graph.step_memory
        assert scheduler.lanes == lanes
    executor.memory = 100 * project.graph.step_memory
    monkeypatch.setattr("oofstack.budget.step_threads", lambda rows: 4)
    assert scheduler.lanes == 2


@pytest.mark.parametrize("family", ["lightgbm", "xgboost", "mlp"])
def test_further_members_are_sound_and_build_on_default_ones(project, family):
    roster = project.roster
    first_pass = list(takewhile(lambda entry: entry["seeds"] == 1, further_members(roster.shape, family)))
    assert len(first_pass) > 1
    for entry in first_pass:
        roster.check_member(roster.member("further", roster.with_our_blocks(entry)))
        assert entry.get("parent") in (None, *default_plan(roster.shape, FAMILIES))
