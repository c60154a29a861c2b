"""Planted faults are found and named, and clean tables raise no alarm."""

import numpy as np
import pandas as pd
import pytest

from oofstack import Competition

TASKS = ("binary", "regression")
PLAIN = {"linear": {"blocks": ["raw"]}, "lightgbm-extra": {"blocks": ["raw"]}}
"""The default members, without the time that the search takes."""
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))]


def table(task, seed, rows=3000):
    """One column leads, so that classes are mixed around its middle. `visit` only counts rows."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 5)), columns=list("abcde"))
    frame = frame.assign(region=random.choice(["north", "south", "east", "west", "centre"], rows), visit=range(rows))
    signal = 2.5 * frame.a + 1.5 * frame.b - frame.c + 0.5 * frame.b * frame.c + (frame.region == "east")
    noisy = signal + (random.logistic(size=rows) if task == "binary" else random.normal(size=rows))
    frame["y"] = (noisy > 0).astype(int) if task == "binary" else noisy
    frame.insert(0, "id", range(rows))
    cut = rows * 2 // 3
    return frame[:cut].copy(), frame[cut:].drop(columns="y"), random


def report(folder, train, test, members=PLAIN, **settings):
    settings = {"target": "y", "id": "id", "folds": 3, "models": ["linear", "lightgbm"], "members": members} | settings
    result = Competition(train, test=test, workspace=folder, quiet=True, **settings).report()
    assert result["analyses"]["failed"] == {}
    return result


def named(result):
    return {(finding["kind"], finding["subject"]) for finding in result["findings"]}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("task", TASKS)
def test_a_clean_table_raises_no_alarm(tmp_path, task, seed):
    train, test, _ = table(task, seed)
    result = report(tmp_path, train, test, members={} if seed else PLAIN)
    assert result["findings"] == []
    analyses = result["analyses"]
    # What could have been mistaken for faults is there to be mistaken.
    booster = next(row for row in analyses["learning"] if row["member"] == "lightgbm")
    assert booster["train"] < 0.85 * booster["validation"]
    if task == "binary":
        assert analyses["segments"][0]["columns"] == ["a"]
        assert analyses["segments"][0]["ratio"] > 1.5
    assert abs(analyses["adversarial"]["auc"] - 0.5) < 0.06
    assert 1 <= len(result["next_steps"]) <= 5


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("signal", ["0 * a", "2 * a * b + sin(2 * c) + d", "1.5 * a + b - 4"])
def test_no_signal_interactions_and_a_rare_class_are_not_faults(tmp_path, task, signal, seed):
    train, test, random = table(task, seed)
    noisy = train.eval(signal) + random.logistic(size=len(train))
    train["y"] = (noisy > 0).astype(int) if task == "binary" else noisy
    result = report(tmp_path, train, test, {"lightgbm-extra": PLAIN["lightgbm-extra"]})
    assert {kind for kind, _ in named(result)} <= {"majority"}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("task", TASKS)
def test_drift_a_bad_segment_and_misfitted_members_are_named(tmp_path, task, seed):
    train, test, random = table(task, seed)
    test["d"] += 1
    west = train.region == "west"
    noise = random.integers(0, 2, west.sum()) if task == "binary" else train.y[west] + random.normal(0, 2.5, west.sum())
    train.loc[west, "y"] = noise
    wild = {"model": "lightgbm", "rounds": 80, "learning_rate": 0.5, "num_leaves": 64, "min_data_in_leaf": 2}
    timid = {"model": "lightgbm", "rounds": 10, "learning_rate": 0.02, "num_leaves": 2}
    result = report(tmp_path, train, test, PLAIN | {"wild": wild, "timid": timid})
    assert named(result) == {("drift", "d"), ("segment", "region = west"), ("overfit", "wild"), ("underfit", "timid")}
    assert result["analyses"]["adversarial"]["columns"][0]["column"] == "d"
    assert "oofstack ablate --columns d" in [step["command"] for step in result["next_steps"]]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("task", TASKS)
def test_a_leaking_column_is_named(tmp_path, task, seed):
    train, test, random = table(task, seed, rows=900)
    wrong = random.random(len(train)) < 0.03
    train["paid, later"] = (
        np.where(wrong, 1 - train.y, train.y) if task == "binary" else np.exp(train.y / 3 + wrong / 9)
    )
    test["paid, later"] = random.choice(train["paid, later"], len(test))
    result = report(tmp_path, train, test, {"linear": PLAIN["linear"]}, models=["linear"])
    assert {pair for pair in named(result) if pair[0] != "drift"} == {("leak", "paid, later")}
    assert result["next_steps"][0]["command"] == "oofstack run --drop 'paid, later'"


@pytest.mark.parametrize("task", TASKS)
def test_an_id_that_follows_the_target_is_named(tmp_path, task):
    train, test, _ = table(task, 0, rows=900)
    train["id"] = train.y.rank(method="first").astype(int) - 1
    result = report(tmp_path, train, test, {"linear": PLAIN["linear"]}, models=["linear"])
    assert named(result) == {("leak", "id")}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_few_huge_outliers_are_named_with_their_share(tmp_path, seed):
    train, test, random = table("regression", seed)
    rows = random.choice(len(train), 4, replace=False)
    train.loc[rows, "y"] += [60, -70, 80, 90]
    result = report(tmp_path, train, test)
    assert [finding["kind"] for finding in result["findings"]] == ["outliers"]
    outliers = result["analyses"]["residuals"]["outliers"]
    assert set(outliers["ids"]) == set(map(str, rows))
    assert {case["id"] for case in result["analyses"]["bad_cases"][:4]} == set(map(str, rows))
    planted = 60**2 + 70**2 + 80**2 + 90**2
    assert outliers["error_share"] == pytest.approx(planted / (planted + 1.5 * len(train)), abs=0.07)


def test_a_segment_of_two_conditions_is_stated_with_both(tmp_path):
    train, test, random = table("regression", 0, rows=6000)
    inside = (train.region == "west") & (train.e > 0)
    train.loc[inside, "y"] += random.normal(0, 4, inside.sum())
    segment = report(tmp_path, train, test, {"linear": PLAIN["linear"]}, models=["linear"])["analyses"]["segments"][0]
    assert segment["suspect"]
    assert set(segment["columns"]) == {"region", "e"}
    assert segment["row_share"] == pytest.approx(inside.mean(), abs=0.02)


def test_copies_across_folds_are_counted_unless_grouped_or_as_common_in_test(tmp_path):
    train, test, _ = table("regression", 0, rows=450)
    train = pd.concat([train, train]).assign(id=range(1000, 1600))
    linear = {"members": {"linear": PLAIN["linear"]}, "models": ["linear"]}
    loose = report(tmp_path / "loose", train, test, scheme="plain", **linear)
    assert ("duplicates", "rows") in named(loose)
    assert loose["analyses"]["duplicates"]["share"] == pytest.approx(2 / 3, abs=0.08)
    alike = report(tmp_path / "alike", train, train[:100].drop(columns="y"), scheme="plain", **linear)
    assert alike["analyses"]["duplicates"]["in_test"] == 1
    assert ("duplicates", "rows") not in named(alike)
    grouped = report(tmp_path / "grouped", train, test, group="visit", **linear)
    assert grouped["analyses"]["duplicates"]["rows"] == 0
    assert grouped["findings"] == []


def test_accuracy_that_the_majority_matches_is_said_so_and_chance_copies_are_not(tmp_path):
    random = np.random.default_rng(0)
    train = pd.DataFrame({"id": range(600), "a": random.integers(0, 4, 600), "b": random.integers(0, 4, 600)})
    train["y"] = np.where(random.random(600) < 0.15, "yes", "no")
    result = report(tmp_path, train, None, {"linear": PLAIN["linear"]}, models=["linear"], metric="accuracy")
    assert named(result) == {("majority", "no")}
    assert result["analyses"]["confusion"]["majority"] == pytest.approx((train.y == "no").mean())
    assert result["analyses"]["duplicates"]["share"] > 0.9


def test_drift_that_no_single_column_shows_is_found_by_the_adversary(tmp_path):
    train, test, _ = table("regression", 0)
    test["e"] = test["d"]
    result = report(tmp_path, train, test, {"linear": PLAIN["linear"]}, models=["linear"])
    assert not any(row["suspect"] for row in result["analyses"]["drift"])
    assert named(result) in ({("drift", "d")}, {("drift", "e")})
