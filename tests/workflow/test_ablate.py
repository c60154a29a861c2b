import json

import numpy as np
import pandas as pd
import pytest

from oofstack import Competition, block
from oofstack.ablation_arms import Arms, probe_member
from oofstack.ablation_bench import make_bench
from oofstack.competition.errors import UserError
from oofstack.competition.store import Store
from oofstack.project import open_project
from oofstack.request import Request

BLOCKS = """
from oofstack import block

@block
def product(rows):
    return {"a times b": rows["a"] * rows["b"]}

@block
def constant(rows):
    return {"one": 1}

@block(enabled=False)
def twin(rows):
    return {"c again": rows["c"]}
"""


def make_table(rows=400):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(rows, 3)), columns=["a", "b", "c"])
    table["y"] = 3 * table["a"] * table["b"] + table["c"] + random.normal(size=rows) / 2
    return table.assign(id=np.arange(rows))


def compete(folder, table=None, **settings):
    (folder / "blocks.py").write_text(BLOCKS)
    table = make_table() if table is None else table
    return Competition(table, workspace=folder, **{"target": "y", "id": "id", "folds": 3, "quiet": True} | settings)


def named(result):
    return {row["name"]: row for row in result["rows"]}


def opened(folder, table, **settings):
    return open_project(
        Request(folder=folder, frames={"train": table}, overrides={"target": "y", "id": "id"} | settings)
    )


def test_each_block_is_left_out_and_nothing_of_a_run_is_touched(tmp_path, oofstack):
    data, work, table = tmp_path / "data", tmp_path / "work", make_table(2100)
    data.mkdir()
    table[:2000].to_csv(data / "train.csv", index=False)
    table[2000:].drop(columns="y").to_csv(data / "test.csv", index=False)
    oofstack("init", data, "--workspace", work)
    (work / "blocks.py").write_text(BLOCKS)
    before = (work / "competition.toml").read_bytes()
    result = oofstack("ablate", "--workspace", work)
    rows = named(result)
    assert {name: row["verdict"] for name, row in rows.items()} == {
        "product": "helps",
        "raw": "helps",
        "constant": "unclear",
    }
    assert 0 < rows["product"]["low"] < rows["product"]["gain"] < rows["product"]["high"]
    assert rows["product"]["score_without"] - rows["product"]["score_with"] == pytest.approx(rows["product"]["gain"])
    assert rows["constant"]["gain"] == 0
    assert len(result["computed"]["models"]) == 4
    assert not [record.name for record in Store(work / ".oofstack").records() if "test rows" in record.name]
    assert (work / "competition.toml").read_bytes() == before
    assert not [*work.glob("*.csv"), *work.glob(".oofstack/snapshots/*")]

    again = oofstack("ablate", "--workspace", work)
    assert (again["rows"], again["computed"]) == (result["rows"], {"blocks": [], "models": []})
    (work / "blocks.py").write_text(BLOCKS.replace('"a"] * rows', '"a"] + rows'))
    edited = oofstack("ablate", "product", "--workspace", work)
    assert edited["computed"] == {"blocks": ["product"], "models": ["probe"]}
    listed = oofstack("ablate", "--history", "--workspace", work)["rows"]
    assert [(row["date"], row["gain"]) for row in listed] == [
        (one["date"], row["gain"]) for one in (result, edited) for row in one["rows"]
    ]


def test_a_candidate_is_added_and_a_mere_copy_gains_nothing(tmp_path):
    result = compete(tmp_path).ablate(candidates=True)
    assert [(row["name"], row["kind"], row["gain"]) for row in result["rows"]] == [("twin", "added block", 0)]


def test_a_setting_that_harms_is_said_to_hurt(tmp_path):
    assert named(compete(tmp_path).ablate(settings={"rounds": 1}))["rounds=1"]["verdict"] == "hurts"


def test_the_only_block_is_judged_against_no_columns(tmp_path):
    table = make_table().assign(y=lambda rows: rows["c"])
    (row,) = Competition(table, workspace=tmp_path, target="y", folds=3, quiet=True).ablate()["rows"]
    assert row["score_without"] == pytest.approx(table["y"].std(), rel=0.02)
    assert row["verdict"] == "helps"


@pytest.mark.parametrize("column", ["shop", "day"])
def test_a_column_does_not_come_back_through_built_in_blocks(tmp_path, column):
    random, table = np.random.default_rng(0), make_table()
    table["shop"] = random.choice(["x", "y", "z"], 400, p=[0.6, 0.3, 0.1])
    table["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 50, 400), unit="D")
    table["y"] = 5 * (table["shop"] == "x") + table["day"].dt.day_of_week + table["c"]
    with opened(tmp_path, table, folds=2) as project:
        bench = make_bench(project, quick=False, repeats=None)
        trial = Arms(bench, probe_member(project, quick=False).with_settings({"blocks": ["default", "search"]})).column(
            column
        )
        models = [project.coordinator.get(arm.model(arm.folds[0])) for arm in (trial.having, trial.lacking)]
    having, lacking = ({one["block"] for one in model["columns"] if column in one["name"]} for model in models)
    assert having == {"shop": {"raw", "counts", "search"}, "day": {"dates", "search"}}[column]
    assert not lacking


def test_what_was_held_fixed_is_said(tmp_path):
    block(lambda rows, product: {"twice": 2 * product["a times b"]}, name="doubled")
    competition = compete(tmp_path, folds=2)
    notes = " ".join(competition.ablate("product", columns="a", model="linear")["notes"])
    assert "search were held fixed" in notes
    assert "what builds on it was held fixed: doubled" in notes
    assert "may still carry it: doubled, product, constant" in notes


def test_repeats_add_folds_and_leave_the_workspace_its_own(tmp_path):
    competition = compete(tmp_path)
    once = named(competition.ablate("product"))["product"]
    before = (tmp_path / "competition.toml").read_bytes()
    twice = named(competition.ablate("product", repeats=2))["product"]
    fits = [record for record in Store(tmp_path / ".oofstack").records() if record.name.startswith("model probe: fit")]
    assert len(fits) == 6
    assert twice["gain"] != once["gain"]
    assert (tmp_path / "competition.toml").read_bytes() == before
    assert named(compete(tmp_path, repeats=2).ablate("product"))["product"] == twice


@pytest.mark.parametrize(
    "settings",
    [{"holdout": 0.3}, {"time": "step"}, {"time": "step", "holdout": 0.3}, {"group": "step"}, {"metric": "f1"}],
    ids=str,
)
def test_every_kind_of_plan_gives_an_interval(tmp_path, settings):
    table = make_table(600).assign(step=np.arange(600) // 5, y=lambda rows: (rows["y"] > 1).astype(int))
    result = compete(tmp_path, table, **settings).ablate("product", repeats=2 if "time" in settings else None)
    (row,) = json.loads(json.dumps(result["rows"], allow_nan=False))
    assert -1 < row["low"] < row["gain"] < row["high"] < 1


@pytest.mark.parametrize("settings", [{"group": "step"}, {"time": "step"}], ids=str)
def test_a_quick_sample_follows_the_scheme_and_keeps_table_blocks_whole(tmp_path, monkeypatch, settings):
    monkeypatch.setattr("oofstack.ablation_bench.QUICK_ROWS", (200, 200))
    block(lambda rows: {"so far": rows["id"].rank()}, name="position", scope="table")
    table = make_table(1000).assign(step=np.arange(1000) // 10, y=(np.arange(1000) % 20 == 0).astype(int))
    with opened(tmp_path, table, **settings) as project:
        bench = make_bench(project, quick=True, repeats=None)
        rows, folds = project.store.get(bench.contest.train), bench.contest.plan.folds
        positions = project.coordinator.get(bench.graph.values("position", folds[0], bench.graph.train))
    assert (len(rows), bench.contest.truth.labels.sum()) == (200, 10)
    assert (bench.contest.truth.labels[:, 0] == table["y"][rows["id"].astype(int)]).all()
    assert list(positions["so far"]) == list(rows["id"] + 1)
    for fold in folds:
        fit, valid = rows["step"][fold.fit], rows["step"][fold.valid]
        assert fit.max() < valid.min() if "time" in settings else set(fit).isdisjoint(valid)


def test_a_quick_screen_is_labelled(tmp_path, monkeypatch):
    monkeypatch.setattr("oofstack.ablation_bench.QUICK_ROWS", (400, 400))
    result = compete(tmp_path, make_table(2000)).ablate("product", quick=True)
    assert result["quick"]
    assert "sample of 400 of 2,000 rows" in result["notes"][0]
    assert named(result)["product"]["verdict"] == "helps"


def test_members_are_left_out_of_the_ensemble_and_compared(tmp_path):
    members = {"good": {"model": "linear"}, "blind": {"model": "linear", "blocks": ["constant"]}}
    competition = compete(tmp_path, models=[], members=members)
    rows = named(competition.ablate(members=["good", "blind"]))
    assert (rows["good"]["verdict"], rows["blind"]["verdict"]) == ("helps", "unclear")
    assert named(competition.ablate(members="good", repeats=2))["good"]["verdict"] == "helps"
    assert not list(tmp_path.glob(".oofstack/snapshots/*"))
    scores = {member["name"]: member["score"] for member in competition.train()["members"]}
    (row,) = competition.ablate(compare=["blind@1", "good"])["rows"]
    assert (row["gain"], row["verdict"]) == (pytest.approx(scores["good"] - scores["blind"]), "hurts")
    refolded = compete(tmp_path, folds=4).ablate(compare=["good", "good@1"])
    assert "good@1 was made on other folds" in refolded["notes"][0]
    with pytest.raises(UserError, match="cannot be refitted"):
        competition.ablate(compare=["good", "good@1"], repeats=2)


def test_a_verdict_that_the_correction_withholds_is_explained(tmp_path, monkeypatch):
    monkeypatch.setattr("oofstack.analysis.comparison.holm", lambda p_values: [0.06] * len(p_values))
    result = compete(tmp_path).ablate("product")
    assert named(result)["product"]["verdict"] == "unclear"
    assert any("leaves out zero for product" in note for note in result["notes"])


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"blocks": "prodct"}, "Did you mean 'product'"),
        ({"columns": "a time b"}, "Did you mean 'a times b'"),
        ({"model": "lightgmb"}, "Did you mean 'lightgbm'"),
        ({"members": "nobody"}, "no member of the ensemble called 'nobody'"),
        ({"compare": "linear"}, "takes two"),
        ({"settings": {"num_leafs": 3}}, "num_leafs"),
        ({"repeats": 0}, "from 1 up"),
    ],
)
def test_mistakes_are_named(tmp_path, asked, message):
    with pytest.raises(UserError, match=message):
        compete(tmp_path).ablate(**asked)


def test_a_tuned_member_keeps_its_picks_and_has_no_further_folds(tmp_path):
    with opened(tmp_path, make_table(), folds=3) as project:
        plan = project.contest.plan
    picks = {fold.name: {"num_leaves": 4 + index} for index, fold in enumerate(plan.folds)}
    competition = compete(tmp_path, members={"tuned": {"model": "lightgbm", "picks": picks, "picked_on": plan.key}})
    rows = named(competition.ablate("product", settings={"rounds": 1}, model="tuned"))
    assert (rows["product"]["verdict"], rows["rounds=1"]["verdict"]) == ("helps", "hurts")
    with pytest.raises(UserError, match="no further folds"):
        competition.ablate("product", model="tuned", repeats=2)
