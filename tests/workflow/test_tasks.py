"""Every shape of task and of fold plan, from files to submission and on to new rows."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from tables import competition, numbers, regression, submitted, write

from oofstack import Competition, UserError, block, metric
from oofstack.demo import make_loans

FRAME = regression(700)
SIGNAL = FRAME["y"]
LEVELS = pd.qcut(SIGNAL, 4, labels=False)
ALL = ["linear", "lightgbm", "xgboost", "mlp", "kernel"]


def top_three(labels, cells):
    return np.mean(
        [
            1 / (cell.split().index(label) + 1) if label in cell.split() else 0
            for label, cell in zip(labels, cells, strict=True)
        ]
    )


@pytest.mark.parametrize(
    ("name", "target", "score", "constant"),
    [
        ("accuracy", np.where(SIGNAL > 0, "Yes", "No"), metrics.accuracy_score, 0.6),
        ("f1", (SIGNAL > 1).astype(int), metrics.f1_score, 0.45),
        ("f1_macro", np.array(list("dbca"))[LEVELS], lambda *pair: metrics.f1_score(*pair, average="macro"), 0.3),
        ("qwk", LEVELS * 2 + 1, lambda *pair: metrics.cohen_kappa_score(*pair, weights="quadratic"), 0.2),
        ("map@3", np.array(list("dbca"))[LEVELS], top_three, 0.5),
        ("rmsle", np.exp(SIGNAL + 3), metrics.root_mean_squared_log_error, 1.2),
        ("mae", SIGNAL, metrics.mean_absolute_error, 1.0),
        ("mape", SIGNAL + 10, metrics.mean_absolute_percentage_error, 0.1),
    ],
)
def test_the_submission_scores_about_what_was_estimated(tmp_path, name, target, score, constant):
    comp = competition(tmp_path, FRAME.assign(y=target), metric=name, test_rows=300, models=ALL[:3])
    summary = comp.run()
    assert not summary["failed"]
    on_test = score(np.asarray(target)[400:], submitted(comp)["y"])
    assert (on_test > constant) == summary["higher_is_better"]
    assert on_test == pytest.approx(summary["cv"]["score"], rel=0.2)


@pytest.mark.parametrize("name", ["auc", "rmse"])
def test_several_targets_each_get_their_column(tmp_path, name):
    targets = pd.DataFrame({"up": FRAME.x0, "down": -FRAME.x1}).pipe(
        lambda both: (both > 0).astype(int) if name == "auc" else both
    )
    comp = competition(tmp_path, numbers(700).join(targets), target=["up", "down"], metric=name, models=ALL)
    assert not comp.run()["failed"]
    assert submitted(comp)[["up", "down"]].corrwith(targets[600:].reset_index()).dropna().min() > 0.9


def test_rows_are_ranked_within_queries(tmp_path):
    comp = competition(
        tmp_path, FRAME.assign(y=LEVELS, query=np.arange(700) // 10), metric="ndcg@5", query="query", models=ALL
    )
    summary = comp.run()
    assert not summary["failed"]
    assert (
        metrics.ndcg_score(
            LEVELS.to_numpy()[600:].reshape(10, 10), submitted(comp)["y"].to_numpy().reshape(10, 10), k=5
        )
        > 0.85
    )


def test_a_weighted_metric_that_reads_a_column_scores_the_out_of_fold_predictions(tmp_path):
    @metric(higher_is_better=False, columns=["x3"])
    def scaled_error(labels, predicted, x3, sample_weight):
        return np.average(np.abs((labels - predicted) * x3), weights=sample_weight)

    frame = FRAME.assign(w=np.arange(700) % 3 + 1)
    comp = competition(tmp_path, frame, metric="scaled_error", weight="w", models=["linear"], test_rows=0)
    expected = scaled_error(frame["y"], comp.oof()["linear"], frame["x3"], frame["w"])
    assert comp.run()["members"][0]["score"] == pytest.approx(expected)


def test_six_rows_give_a_submission(tmp_path):
    comp = competition(tmp_path, FRAME[:8].assign(y=[0, 1] * 4), metric="logloss", test_rows=2, models=ALL)
    assert not comp.run()["failed"]
    assert submitted(comp)["y"].between(0, 1).all()


@pytest.mark.parametrize(
    "plan", [{"repeats": 2}, {"holdout": 0.3}, {"scheme": "binned"}, {"fold_column": "part"}, {"group": "part"}]
)
def test_every_level_follows_the_plan(tmp_path, plan):
    comp = competition(tmp_path, FRAME.assign(part=np.arange(700) % 3), **plan)
    assert 0.45 < comp.run()["cv"]["score"] < 0.8
    assert 0.45 < comp.stack()["cv"]["score"] < 0.8
    assert metrics.root_mean_squared_error(SIGNAL[600:], submitted(comp)["y"]) < 0.8


def test_a_label_that_is_noise_but_constant_within_groups_scores_chance_under_group_folds(tmp_path):
    group = np.arange(1500) // 5
    frame = numbers(1500).assign(
        user=[f"u{one}" for one in group], y=np.random.default_rng(1).integers(0, 2, 300)[group]
    )
    inferred = competition(tmp_path / "grouped", frame, metric="auc", test_rows=200)
    assert inferred.run()["cv"]["score"] < 0.6  # the test rows share no user, so group folds are the default
    assert competition(tmp_path / "random", frame, metric="auc", scheme="stratified").run()["cv"]["score"] > 0.8


def dated(rows=600):
    return regression(rows).assign(day=pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(rows) // 3, unit="D"))


@pytest.mark.parametrize("forward", [True, False])
def test_later_rows_change_no_earlier_fold_under_time_folds_as_they_do_under_random_ones(tmp_path, forward):
    def earlier_rows(name, frame):
        comp = competition(tmp_path / name, frame, **({"time": "day"} if forward else {"scheme": "plain"}))
        blocks = ["default", "search", "target", "pca"]
        for family in ("linear", "lightgbm"):
            comp.train(
                family, name=f"fixed-{family}", blocks=blocks, **({"rounds": 30} if family == "lightgbm" else {})
            )
        return [comp.oof(["fixed-linear", "fixed-lightgbm"])[130:370], *comp.features(blocks, fold=1)[:2]]

    frame, changed = dated(), dated()
    changed.loc[400:, ["x0", "x1", "y"]] *= -3
    changed.loc[400:, "kind"] = "a"
    same = [
        first.astype(object).equals(second.astype(object))
        for first, second in zip(earlier_rows("a", frame), earlier_rows("b", changed), strict=True)
    ]
    assert same == [forward] * 3


def test_under_time_folds_stacking_works_and_the_submission_has_seen_the_newest_rows(tmp_path):
    frame = dated()
    newest = (frame.index >= 420) & (frame.index % 2 == 0)
    frame = frame.assign(kind=frame["kind"].mask(newest, "new"), y=frame["y"] + 10 * newest)
    comp = competition(tmp_path, frame)
    assert comp.init()["settings"]["scheme"] == "time"
    assert comp.oof()[:120].isna().all().all()
    assert np.isfinite(comp.stack()["cv"]["score"])
    comp.submission("lightgbm")
    comp.train("lightgbm", name="long", rounds=300)
    comp.submission("long")
    assert np.diff(submitted(comp)["y"].to_numpy().reshape(-1, 2)).mean() < -8


def test_a_table_block_that_looks_forward_is_refused_under_time_folds(tmp_path):
    block(lambda rows: {"last": rows["x0"].shift(1)}, name="back", scope="table")
    block(lambda rows: {"next": rows["x0"].shift(-1)}, name="ahead", scope="table", enabled=False)
    comp = competition(tmp_path, dated(), time="day")
    assert "last" in comp.features("back").valid
    with pytest.raises(UserError, match="looks forward in time"):
        comp.features("ahead")


def test_the_zillow_shape_predicts_each_month_in_chunks_and_only_with_members_in_use(tmp_path, monkeypatch):
    for module in ("saved", "trainer"):
        monkeypatch.setattr(f"oofstack.{module}.CHUNK_ROWS", 500)
    random = np.random.default_rng(0)
    homes = numbers(600).rename(columns={"id": "parcelid"})
    sold = pd.Timestamp("2016-01-01") + pd.to_timedelta(random.integers(0, 365, 500), unit="D")
    sales = pd.DataFrame(
        {"parcelid": np.arange(500), "logerror": homes["x0"][:500] + 3 * (sold.month == 11), "transactiondate": sold}
    )
    data = write(
        tmp_path / "data", sales, sample=pd.DataFrame({"ParcelId": homes["parcelid"], "201610": 0, "201611": 0})
    )
    homes.to_csv(data / "properties.csv", index=False)
    comp = Competition(
        data, workspace=tmp_path / "workspace", metric="rmse", models=["linear", "lightgbm"], folds=3, quiet=True
    )
    comp.train()
    assert comp.submission("lightgbm")["computed"]["models"] == ["lightgbm"]
    submission = submitted(comp)
    assert list(submission) == ["ParcelId", "201610", "201611"]
    assert (submission["201611"] - submission["201610"]).mean() == pytest.approx(3, abs=0.7)
    assert submission["201610"].corr(homes["x0"]) > 0.8


def test_original_rows_are_fitted_on_and_never_scored(tmp_path):
    regression(1500, seed=7).drop(columns=["id", "x3"]).to_csv(tmp_path / "original.csv", index=False)
    alone = competition(tmp_path / "alone", FRAME[:250], models=["lightgbm"]).run()
    comp = competition(
        tmp_path / "helped", FRAME[:250], models=["lightgbm"], original=tmp_path / "original.csv", original_weight=0.5
    )
    assert comp.run()["cv"]["score"] < 0.85 * alone["cv"]["score"]
    assert len(comp.oof()) == 150
    assert comp.features().fit["is_original"].sum() == 1500


@pytest.fixture(scope="module")
def moved(tmp_path_factory):
    """A workspace of the whole default plan that has been moved, and whose data is gone."""
    root = tmp_path_factory.mktemp("predict")
    loans = make_loans(700).assign(
        note=lambda rows: rows["purpose"] + " loan for branch " + rows["branch"] + " no " + rows["id"].astype(str)
    )
    comp = competition(root, loans, target="default", metric="auc", models=None)
    comp.workspace.mkdir()
    (comp.workspace / "blocks.py").write_text(
        "from oofstack import block\n"
        "@block(scope='table')\ndef ranked(rows):\n    return {'rank': rows['debt'].rank()}\n"
    )
    comp.blend(method="mean")
    comp.submission("blend")
    comp.clean(everything=True)
    shutil.move(root / "data/test.csv", root)
    shutil.rmtree(root / "data")
    return shutil.move(comp.workspace, root / "elsewhere"), root / "test.csv"


def test_predict_on_the_test_file_equals_the_submission(oofstack, moved, tmp_path):
    workspace, test = moved
    oofstack("predict", test, "--out", tmp_path / "out.csv", "--workspace", workspace)
    assert (tmp_path / "out.csv").read_bytes() == (workspace / "submission.csv").read_bytes()
    assert "did not write" in oofstack("predict", test, "--out", test, "--workspace", workspace, status=2)


@pytest.mark.parametrize("rows", [[0], [41], [99], list(range(99, -1, -1))], ids=["0", "41", "99", "reversed"])
def test_predict_on_any_test_rows_equals_the_submission(moved, rows):
    comp, test = Competition(workspace=moved[0], quiet=True), pd.read_csv(moved[1])
    predicted = comp.predict(test.iloc[rows, ::-1])
    pd.testing.assert_frame_equal(predicted, submitted(comp).iloc[rows].reset_index(drop=True), rtol=1e-6)


def test_predict_refuses_models_whose_block_has_been_edited(moved, tmp_path):
    workspace = shutil.copytree(moved[0], tmp_path / "copy")
    (workspace / "blocks.py").write_text((workspace / "blocks.py").read_text().replace("debt", "income"))
    with pytest.raises(UserError, match="'ranked' has changed"):
        Competition(workspace=workspace, quiet=True).predict(pd.read_csv(moved[1])[:3])
