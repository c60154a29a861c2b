"""The competitor's loop: adding members, snapshots, tuning, budgets, named ensembles and imports."""

import shutil
import time

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestRegressor
from tables import competition, member, regression, submitted

from oofstack import Competition, UserError, block, model

FRAME = regression(600)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    comp = competition(tmp_path_factory.mktemp("members"), FRAME)
    comp.run()
    return comp.workspace


@pytest.fixture
def comp(finished, tmp_path):
    return Competition(workspace=shutil.copytree(finished, tmp_path / "moved"), quiet=True)


def test_train_adds_a_member_that_later_runs_keep(oofstack, comp):
    where = ("--workspace", comp.workspace)
    added = oofstack("train", "lightgbm", "--name", "deep", "--blocks", "raw", "--set", "num_leaves=255", *where)[
        "members"
    ][0]
    assert added["recipe"] == {"model": "lightgbm", "blocks": ["raw"], "num_leaves": 255}
    assert len(added["folds"]) == 3
    summary = comp.run()
    assert member(summary, "deep")["score"] == added["score"]
    assert summary["computed"]["models"] == []


@pytest.mark.parametrize(
    ("family", "wrong", "right"), [("lightgbm", "num_leafs", "num_lea"), ("xgboost", "max_dept", "max_depth")]
)
def test_a_misspelt_parameter_is_an_error(oofstack, comp, family, wrong, right):
    assert (
        right
        in oofstack("train", family, "--set", f"{wrong}=3", "--workspace", comp.workspace, status=2).partition("mean")[
            2
        ]
    )


def test_a_refit_replaces_its_member_and_the_old_snapshot_joins_only_if_named(comp):
    old = comp.train("linear", name="mine", blocks=["raw"])["members"][0]
    comp.train("linear", name="mine", blocks=["counts"])
    assert [one["snapshot"] for one in comp.run()["members"] if one["name"].startswith("mine")] == ["mine@2"]
    assert member(comp.blend(["mine@1", "lightgbm"]), "mine@1")["score"] == old["score"]
    assert {"mine@1", "mine@2"} <= {row["snapshot"] for row in comp.leaderboard()["members"]}


def test_a_snapshots_recipe_runs_again_on_todays_folds(comp):
    comp.train("lightgbm", name="small", num_leaves=3)
    again = Competition(workspace=comp.workspace, folds=4, quiet=True).train(source="small@1")["members"][0]
    assert (again["snapshot"], again["recipe"]["num_leaves"], len(again["folds"])) == ("small@2", 3, 4)


def test_a_snapshot_of_other_labels_never_joins(tmp_path):
    competition(tmp_path, FRAME, models=["linear"]).run()
    with pytest.raises(UserError, match="other rows or labels"):
        competition(tmp_path, FRAME.assign(y=-FRAME["y"]), models=["linear"]).blend(["linear", "linear@1"])


def test_an_estimator_is_a_member_and_one_that_crashes_is_reported(comp):
    def crash(X, y):
        raise RuntimeError("out of luck")

    model("forest", RandomForestRegressor(20))
    model("broken", fit=crash, predict=crash)
    summary = comp.run()
    assert member(summary, "forest")["score"] < FRAME["y"].std()
    assert "out of luck" in summary["failed"]["broken"]
    assert len(submitted(comp)) == 100


@pytest.mark.parametrize("family", ["lightgbm", "xgboost"])
def test_a_booster_takes_the_users_own_objective(comp, family):
    (comp.workspace / "blocks.py").write_text(
        "import numpy as np\ndef shifted(labels, margins):\n    return margins - labels - 5, np.ones(len(labels))\n"
    )
    comp.train(family, name="own", objective="blocks.shifted", rounds=300)
    assert (comp.oof("own")["own"] - FRAME["y"][:500]).mean() == pytest.approx(5, abs=0.2)


@pytest.mark.parametrize(
    "recipe",
    [
        {"model": "linear", "parent": "lightgbm", "parent_gives": "features"},
        {"model": "linear", "parent": "net", "parent_gives": "features"},
        {"model": "lightgbm", "parent": "linear"},
        {"model": "xgboost", "parent": "linear"},
    ],
)
def test_a_member_may_build_on_another_within_the_fold(comp, recipe):
    if recipe["parent"] == "net":
        comp.train("mlp", name="net")
    # Counts say next to nothing of the target, so whatever it knows comes from its parent.
    child = comp.train(**recipe, name="child", blocks=["counts"])["members"][0]
    assert 0.45 < child["score"] < 0.75 * FRAME["y"].std()
    comp.submission("child")
    np.testing.assert_allclose(comp.predict(FRAME[-3:].iloc[::-1])["y"], submitted(comp)["y"][:-4:-1], rtol=1e-4)


def test_tuning_adds_members_and_a_second_call_fits_nothing(comp):
    tuned = comp.tune("lightgbm", trials=6)
    assert [one["name"] for one in tuned["members"]] == ["lightgbm-tuned", "lightgbm-tuned-2"]
    assert len(tuned["trials"]) == 6
    assert comp.tune("lightgbm", trials=6)["computed"]["models"] == []
    assert member(comp.run(), "lightgbm-tuned")["score"] == tuned["members"][0]["score"]
    assert "other folds" in comp.run(seed=1)["failed"]["lightgbm-tuned"]


def test_a_grid_is_tried_whole_and_its_clear_winner_is_picked(oofstack, comp):
    tuned = oofstack("tune", "lightgbm", "--grid", "rounds=1,3,200", "--keep", 1, "--workspace", comp.workspace)
    assert [trial["settings"]["rounds"] for trial in tuned["trials"]] == [200, 3, 1]
    assert tuned["members"][0]["score"] == tuned["trials"][0]["score"]


@pytest.mark.slow
def test_the_same_budget_again_does_nothing_and_a_larger_one_adds(tmp_path):
    comp = competition(tmp_path, FRAME)
    first = {one["name"] for one in comp.run(budget=2)["members"]}
    (comp.workspace / "summary.json").unlink()  # so that the stored summary cannot be the answer
    assert comp.run(budget=2)["computed"]["models"] == []
    larger = comp.run(budget=8)
    assert {one["name"] for one in larger["members"]} > first
    assert first.isdisjoint(larger["computed"]["models"])


def test_two_finals_are_kept_and_each_submission_with_its_scores(comp):
    comp.blend(name="even", members=["linear", "lightgbm"], method="mean")
    comp.stack(name="deep", method="lightgbm", passthrough=["x0"])
    files = {}
    for name in ("linear", "lightgbm", "even", "deep"):
        comp.submission(name)
        files[name] = submitted(comp)["y"]
    np.testing.assert_allclose(files["even"], (files["linear"] + files["lightgbm"]) / 2)
    np.testing.assert_allclose(comp.predict(FRAME[-2:])["y"], files["deep"][-2:])
    past = comp.leaderboard()["submissions"]
    np.testing.assert_allclose(pd.read_csv(comp.workspace / past[-1]["file"])["y"], files["deep"])
    board = comp.leaderboard({one["number"]: 2 * one["score"] for one in past})
    assert board["public_correlation"] == pytest.approx(1)


def team_mate(comp, noise=0.25):
    """Predictions that err independently of ours, with our folds, in shuffled order."""
    values = FRAME.x0 + FRAME.x1 * FRAME.x2 + (FRAME.kind == "a") + np.random.default_rng(5).normal(0, noise, 600)
    theirs = pd.DataFrame({"id": FRAME["id"], "guess": values})
    folds = pd.read_csv(comp.export()["files"][0])
    return theirs.merge(folds.assign(fold=folds["fold"] + 1)).sample(frac=1, random_state=0), theirs[500:][::-1]


def test_an_import_is_matched_by_id_joins_the_blend_and_cannot_predict_new_rows(comp):
    before, (oof, test) = comp.run(), team_mate(comp)
    assert comp.import_predictions("mate", oof, test)["same_folds"] is True
    after = comp.run()
    assert member(after, "mate")["weight"] > 0.1
    assert after["cv"]["score"] < before["cv"]["score"]
    assert not after["cv"]["approximate"]
    np.testing.assert_allclose(comp.predict(FRAME[500:])["y"], submitted(comp)["y"])
    with pytest.raises(UserError, match="--without mate"):
        comp.predict(regression(5, seed=9))
    assert len(comp.predict(regression(5, seed=9), without="mate")) == 5


def test_what_export_writes_import_reads_from_any_format(oofstack, comp, tmp_path):
    comp.export(tmp_path / "out", members="lightgbm")
    oof, test = (pd.read_csv(tmp_path / f"out/lightgbm-{part}.csv") for part in ("oof", "test"))
    oof.assign(truth=FRAME["y"]).to_parquet(tmp_path / "oof.parquet")
    np.save(tmp_path / "oof.npy", oof["y"])
    np.save(tmp_path / "test.npy", test["y"])
    ours = member(comp.run(), "lightgbm")["score"]
    for file in ("out/lightgbm-oof.csv", "oof.parquet", "oof.npy"):
        imported = oofstack(
            "import", "copy", "--oof", tmp_path / file, "--test", tmp_path / "test.npy", "--workspace", comp.workspace
        )
        assert imported["score"] == pytest.approx(ours)


def test_imported_class_columns_are_matched_by_name(tmp_path):
    frame = FRAME.assign(y=pd.qcut(FRAME["y"], 3, labels=["low", "mid", "high"]).astype(str))
    comp = competition(tmp_path, frame, metric="logloss", test_rows=0)
    theirs = pd.DataFrame(
        {"id": frame["id"]} | {f"p_{name}": np.where(frame["y"] == name, 0.5, 0.25) for name in ("mid", "low", "high")}
    )
    assert comp.import_predictions("mate", theirs)["score"] == pytest.approx(np.log(2))
    with pytest.raises(UserError, match="no finite number for 1 rows"):
        comp.import_predictions("mate", theirs[1:])


def test_in_sample_predictions_stay_out_until_the_user_insists(comp):
    columns = FRAME.filter(like="x")
    forest = RandomForestRegressor(30, random_state=0).fit(columns[:500], FRAME["y"][:500])
    given = forest.predict(columns[:500]), forest.predict(columns[500:])
    comp.import_predictions("leaky", *given)
    left_out = member(comp.run(), "leaky")
    assert (left_out["kept"], left_out["weight"]) == (False, 0)
    comp.import_predictions("leaky", *given, trust=True)
    assert member(comp.run(), "leaky")["weight"] > 0.5


def test_other_folds_make_a_blend_approximate_and_a_stack_refuses_them(comp):
    oof, test = team_mate(comp)
    comp.import_predictions("mate", oof.assign(fold=np.arange(500) % 3), test)
    assert comp.blend()["cv"]["approximate"]
    with pytest.raises(UserError, match="mate"):
        comp.stack()


def test_test_predictions_alone_join_at_a_set_share_and_show_no_score(comp):
    test = team_mate(comp)[1]
    comp.import_predictions("public", test=test)
    assert member(comp.run(), "public")["weight"] == 0
    comp.submission("linear")
    linear = submitted(comp)["y"]
    comp.blend(["linear"], name="mixed", weights={"public": 0.25})
    assert comp.submission("mixed")["cv"]["score"] is None
    np.testing.assert_allclose(submitted(comp)["y"], 0.75 * linear + 0.25 * test["guess"].to_numpy()[::-1])


@pytest.mark.slow
def test_a_run_that_its_budget_cuts_short_loses_no_earlier_pick(tmp_path):
    comp = competition(tmp_path, FRAME)
    picked = {one["name"] for one in comp.run(budget=6)["members"]}
    block(lambda rows: {"twice": 2 * rows["x0"]}, name="new")
    cut = comp.run(budget=0.001)
    assert cut["failed"]
    assert {one["name"] for one in cut["members"]} | set(cut["failed"]) == picked
    again = comp.run(budget=6)
    assert {one["name"] for one in again["members"]} | set(again["failed"]) == picked


def test_a_budget_ends_a_member_that_never_would(tmp_path):
    model("endless", fit=lambda X, y: time.sleep(100_000), predict=print)
    comp = competition(tmp_path, FRAME)
    assert "budget ran out" in comp.run(budget=3)["failed"]["endless"]
    assert len(submitted(comp)) == 100


def test_an_import_outlasts_a_change_of_columns_but_not_of_test_ids(tmp_path):
    comp = competition(tmp_path, FRAME, models=["linear"])
    comp.import_predictions("mate", *team_mate(comp))
    assert member(comp.run(drop=["x1"]), "mate")["weight"] > 0.5
    other = competition(tmp_path, FRAME[:-1], test_rows=99, models=["linear"])
    assert member(other.run(), "mate")["reason"] == "made for other test rows"


def test_a_tuned_members_child_is_left_out_on_other_folds_and_a_change_overrides_its_picks(comp):
    tuned = comp.tune("lightgbm", grid={"num_leaves": [8, 16]}, keep=1, name="tuned")["members"][0]
    assert comp.train("tuned", name="stumps", num_leaves=2)["members"][0]["score"] > tuned["score"]
    comp.train("lightgbm", name="child", parent="tuned")
    assert set(comp.run(folds=4)["failed"]) == {"tuned", "stumps", "child"}
    assert "tuned" not in [row["name"] for row in comp.status()["models"]]


def test_a_misspelt_setting_does_not_stay_in_the_object(comp):
    with pytest.raises(UserError, match="'seed'"):
        comp.run(sead=1)
    assert comp.status()["models"]
