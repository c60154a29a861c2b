"""Training options, honest stopping, and the picking among tuning trials."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from tables import competition, numbers, regression

from oofstack import model
from oofstack.competition.folds import Fold, FoldPlan
from oofstack.competition.metrics import BUILT_IN as METRICS
from oofstack.competition.truth import Truth
from oofstack.models import boosting, training
from oofstack.models.families import BUILT_IN
from oofstack.models.fold_steps import choose_rounds
from oofstack.models.matrix import assemble, describe_columns
from oofstack.models.options import TrainingOptions
from oofstack.models.protocol import Matrix, Model
from oofstack.models.tuning import Trial, cross_fitted_picks

RANDOM = np.random.default_rng(0)
MATRIX = Matrix(RANDOM.normal(size=(4000, 2)).astype(np.float32), (0, 0))
RARE = Truth(
    "binary", (MATRIX.values[:, :1] + RANDOM.logistic(size=(4000, 1)) > 3).astype(float), classes=("no", "yes")
)


class Spy(Model):
    """Keeps what it was given to fit on."""

    def fit(self, fitting):
        return {"examples": fitting.examples, "seed": fitting.seed}

    def predict(self, state, matrix, threads):
        return np.full(
            (len(matrix), 1), np.average(state["examples"].labels, axis=0, weights=state["examples"].weights)
        )


def seen(truth, loss="squared", **options):
    state = training.train(Spy(), {}, MATRIX, truth, loss, options=TrainingOptions(**options))
    return state, [draw[0]["model"] for draw in state["fits"]]


@pytest.mark.parametrize("balance", ["weights", "under", "over", "interpolate"])
def test_a_balanced_fit_sees_even_classes_and_predicts_the_true_prior(balance):
    examples = seen(RARE, "log", balance=balance)[1][0]["examples"]
    assert np.average(examples.labels[:, 0], weights=examples.weights) == pytest.approx(0.5, abs=0.01)
    linear = BUILT_IN["linear"].load()
    state = training.train(linear, {}, MATRIX, RARE, "log", options=TrainingOptions(balance=balance))
    assert training.infer(linear, state, MATRIX, RARE, "log").mean() == pytest.approx(RARE.labels.mean(), rel=0.2)
    state["fits"][0][0]["shift"] = 0.0  # without the correction
    assert training.infer(linear, state, MATRIX, RARE, "log").mean() > 3 * RARE.labels.mean()


def test_class_weights_multiply_a_classes_weight():
    examples = seen(RARE, "log", class_weights={"yes": 3})[1][0]["examples"]
    assert examples.weights.max() / examples.weights.min() == pytest.approx(3)


def test_outliers_are_dropped_or_down_weighted():
    truth = Truth("regression", np.arange(4000.0)[:, None])
    assert len(seen(truth, outliers=0.05)[1][0]["examples"]) == 3600
    weights = seen(truth, outliers=0.05, outlier_weight=0.1)[1][0]["examples"].weights
    assert weights[0] / weights[2000] == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("loss", "transform", "expected"),
    [("squared", None, 49.5), ("squared", "log1p", 9.0), ("squared_log", None, 9.0), ("squared", "sqrt", 99 / 4)],
)
def test_a_target_is_averaged_in_its_space_and_comes_back_in_its_own_units(loss, transform, expected):
    truth = Truth("regression", np.tile([[0.0], [99.0]], (2000, 1)))
    state = seen(truth, loss, target_transform=transform)[0]
    assert training.infer(Spy(), state, MATRIX[:1], truth, loss)[0, 0] == pytest.approx(expected)


def test_each_seed_draws_its_own_rows():
    fits = seen(Truth("regression", np.arange(4000.0)[:, None]), seeds=3, bagging=0.5)[1]
    assert [len(fit["examples"]) for fit in fits] == [2000] * 3
    assert len({fit["seed"] for fit in fits}) == len({fit["examples"].labels.sum() for fit in fits}) == 3


def test_a_rule_drops_fitting_rows_only_and_a_refit_uses_them_all(tmp_path):
    frame = regression(400)
    model("counter", fit=lambda X, y: len(X), predict=lambda count, X: np.full(len(X), count))
    comp = competition(tmp_path, frame, test_rows=100)
    comp.train("counter", name="ruled", rule="y > 1 and x3 > 0")
    named = frame[:300].eval("y > 1 and x3 > 0").sum()
    assert comp.oof("ruled")["ruled"].notna().all()
    assert comp.oof("ruled")["ruled"].mean() == pytest.approx(200 - 2 * named / 3)
    comp.train("counter", name="whole", refit=True)
    comp.submission("whole")
    assert comp.predict(frame[:1])["y"][0] == pytest.approx(300)
    comp.train("counter", name="both", refit="half")
    comp.submission("both")
    assert comp.predict(frame[:1])["y"][0] == pytest.approx((200 + 300) / 2)
    assert comp.oof("both")["both"].to_numpy() == pytest.approx(200)


@pytest.mark.parametrize("family", ["lightgbm", "xgboost"])
def test_a_pilot_that_is_cut_back_equals_a_fit_of_that_many_rounds(family):
    booster, fit, valid = BUILT_IN[family].load(), np.arange(3000), np.arange(3000, 4000)
    pilot = training.train(booster, {}, MATRIX[fit], RARE[fit], "log", watch=(MATRIX[valid], RARE[valid]))
    fixed = training.train(booster, {}, MATRIX[fit], RARE[fit], "log", rounds=20)
    cut, expected, last = (
        training.infer(booster, state, MATRIX[valid], RARE, "log")
        for state in (training.truncate(booster, pilot, 20), fixed, pilot)
    )
    np.testing.assert_allclose(cut, expected, rtol=1e-6)
    assert not np.allclose(last, expected, rtol=0.01)
    assert pilot["curve"][19] == pytest.approx(METRICS["logloss"].score(RARE[valid], cut), rel=1e-5)


def test_one_count_from_the_mean_curve_flatters_less_than_each_folds_own_best():
    curves = np.random.default_rng(0).normal(size=(5, 200))  # rounds that do not differ but for noise
    count = choose_rounds({str(fold): {"losses": curve, "rows": 1} for fold, curve in enumerate(curves)})["rounds"][
        "count"
    ]
    assert count == curves.mean(axis=0).argmin() + 1
    assert curves.min(axis=1).mean() < 1.5 * curves[:, count - 1].mean() < 0


def test_a_cross_fitted_pick_among_useless_trials_scores_chance_where_the_best_trial_does_not():
    rows, auc, picked, best = np.arange(300), METRICS["auc"], [], []
    plan = FoldPlan(300, tuple(Fold(f"fold {k}", 0, rows[rows % 5 != k], rows[rows % 5 == k]) for k in range(5)))
    for random in map(np.random.default_rng, range(20)):
        truth = Truth("binary", random.integers(0, 2, (300, 1)).astype(float), classes=("0", "1"))
        trials = [Trial(number, {"number": number}, None, [], random.random((1, 300, 1))) for number in range(30)]
        picks = cross_fitted_picks(SimpleNamespace(plan=plan, truth=truth, metric=auc), trials, keep=1)[0]
        picked += [
            auc.score(truth[fold.valid], trials[picks[fold.name]["number"]].oof[0, fold.valid]) for fold in plan.folds
        ]
        best.append(max(auc.score(truth, trial.oof[0]) for trial in trials))
    assert np.mean(picked) < 0.52 < 0.55 < np.mean(best)


def test_infinities_become_gaps_and_timestamps_keep_their_seconds():
    frame = pd.DataFrame({"ratio": [np.inf, 1e39, 2.0], "time": 1_700_000_000 + np.arange(3)})
    values = assemble({"mine": frame}, describe_columns({"mine": frame})).values
    np.testing.assert_array_equal(values, np.array([[np.nan, 0], [1e30, 1], [2, 2]], dtype=np.float32))


@pytest.mark.parametrize("family", ["lightgbm", "xgboost"])
def test_shared_bins_keep_nothing_of_the_last_fit(family):
    def predictions(matrix, truth, loss):
        booster = BUILT_IN[family].load()
        return training.infer(booster, training.train(booster, {}, matrix, truth, loss, rounds=5), MATRIX, truth, loss)

    numeric = Truth("regression", MATRIX.values[:, 1:].astype(float))
    boosting._kept.clear()
    fresh = predictions(MATRIX, numeric, "squared")
    predictions(replace(MATRIX, offset=np.full((4000, 1), 0.3)), replace(RARE, weights=np.arange(1.0, 4001)), "log")
    predictions(MATRIX, RARE, "log")
    np.testing.assert_array_equal(predictions(MATRIX, numeric, "squared"), fresh)


@pytest.mark.parametrize(
    ("family", "setting"), [("lightgbm", {"max_bin_by_feature": [2, 2]}), ("xgboost", {"tree_method": "exact"})]
)
def test_a_native_parameter_of_the_binning_takes_effect(family, setting):
    booster = BUILT_IN[family].load()
    states = (training.train(booster, settings, MATRIX, RARE, "log", rounds=5) for settings in ({}, setting))
    assert not np.array_equal(*(training.infer(booster, state, MATRIX, RARE, "log") for state in states))


def test_oversampling_within_the_fold_scores_chance_on_noise_where_doing_it_before_the_split_does_not(tmp_path):
    frame = numbers(600).assign(y=(np.arange(600) % 10 == 0).astype(int))
    copied = pd.concat([frame, *[frame[frame["y"] == 1]] * 8]).assign(id=np.arange(1080))
    inside, before = (
        competition(tmp_path / name, rows, metric="auc", test_rows=0).train(
            "lightgbm", name="even", balance="over", rounds=100
        )
        for name, rows in {"inside": frame, "before": copied}.items()
    )
    assert inside["members"][0]["score"] < 0.6 < 0.85 < before["members"][0]["score"]
