"""Error curves and correlations, members out of line, and imports that look in-sample."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from planted_members import TASKS, contest, plain_folds, time_folds
from sklearn.datasets import make_friedman1
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from sklearn.linear_model import Ridge

from oofstack.competition.errors import UserError
from oofstack.competition.metrics import find_metric
from oofstack.competition.predictions import Predictions
from oofstack.competition.truth import Truth
from oofstack.ensembles.diversity import diagnose
from oofstack.ensembles.plausibility import implausible, odd_members

RMSE = find_metric("rmse")
METRICS = {"binary": "auc", "multiclass": "logloss", "regression": "mae", "ordinal": "qwk", "ranking": "ndcg@3"}


def test_curves_and_correlations_equal_those_of_pandas():
    game = contest("regression", plain_folds(400))
    predicted = pd.DataFrame({name: member.oof[0, :, 0] for name, member in game.members.items()})
    errors = predicted - game.truth.labels
    curves = (errors**2).groupby(pd.qcut(game.truth.labels[:, 0], 10), observed=True).mean()
    diagnosis = diagnose(game.members, game.truth, game.plan, RMSE, bins=10)
    np.testing.assert_allclose(pd.DataFrame(diagnosis.curves), curves)
    assert len(diagnosis.pairs) == 3
    for pair in diagnosis.pairs:
        found = pair.error_correlation, pair.prediction_correlation, pair.curve_correlation
        assert found == pytest.approx([table[pair.a].corr(table[pair.b]) for table in (errors, predicted, curves)])


@pytest.mark.parametrize("plan", [time_folds(300), plain_folds(6), plain_folds(100, repeats=2)])
@pytest.mark.parametrize("order", ["target", "prediction"])
@pytest.mark.parametrize("kind", TASKS)
def test_every_task_gives_finite_json_over_the_validated_rows(kind, order, plan):
    game = contest(kind, plan)
    game.margins["flat"] = 0 * game.margins["m0"]
    diagnosis = diagnose(game.members, game.truth, plan, find_metric(METRICS[TASKS[kind][0]]), order=order)
    data = json.loads(json.dumps(diagnosis.to_json(), allow_nan=False))
    assert sum(data["counts"]) == plan.mask.sum()
    assert {len(curve) for curve in data["curves"].values()} == {len(data["bins"])}


@pytest.mark.parametrize(
    ("values", "bins"),
    [
        (np.array([1, 2, 3, np.nan]), ["1", "2", "3", "missing"]),
        (np.array(["x", "x", "y", "z"], dtype=object), ["x", "y", "z"]),
        (
            np.array(["2024-01-01", "2024-01-01", "2024-03-05", "NaT"], "M8[ns]"),
            ["2024-01-01", "2024-03-05", "missing"],
        ),
        (np.array([False, False, True, True]), ["0", "1"]),
    ],
)
def test_rows_can_be_ordered_by_any_column(values, bins):
    game = contest("regression", plain_folds(400))
    game.margins["m0"][300:400] += 10
    diagnosis = diagnose(game.members, game.truth, game.plan, RMSE, order=np.repeat(values, 100))
    assert diagnosis.bins == bins
    assert np.argmax(diagnosis.curves["m0"]) == len(bins) - 1


def test_a_misspelt_order_is_named():
    game = contest("regression", plain_folds(30))
    with pytest.raises(UserError, match="Did you mean 'target'"):
        diagnose(game.members, game.truth, game.plan, RMSE, order="targets")


@pytest.mark.parametrize("others", [1, 3])
@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda own: 20 - own, "sign"),
        (lambda own: 10 + 8 * (own - 10), "spread"),
        (lambda own: 10 + 0.01 * (own - 10), "spread"),
        (lambda own: own + 5, "units"),
    ],
)
def test_only_the_member_that_is_out_of_line_is_warned_of(spoil, words, others):
    game = contest("regression", plain_folds(400), noises=(0.5, 0.6, 0.9, 0.7)[: others + 1])
    assert odd_members(game.members, game.truth, game.plan) == {}
    game.margins["m0"] = spoil(game.margins["m0"])
    warnings = odd_members(game.members, game.truth, game.plan)
    assert list(warnings) == ["m0"] and words in warnings["m0"]


def test_a_member_that_blows_up_on_the_test_rows_alone_is_warned_of():
    game = contest("regression", plain_folds(400))
    game.margins["m1"][-1] = 1e4
    assert "test predictions" in odd_members(game.members, game.truth, game.plan)["m1"]


@pytest.mark.parametrize("tested", [True, False])
def test_in_sample_predictions_are_caught_and_an_honestly_better_model_passes(tested):
    rows, labels = make_friedman1(2000, noise=2.0, random_state=0)
    plan, truth = plain_folds(1200, 3), Truth("regression", labels[:1200, None])

    def member(model, *, honest):
        oof, tests = np.empty(1200), []
        for fold in plan.folds:
            fit = fold.fit if honest else np.arange(1200)
            oof[fold.valid] = model.fit(rows[fit], labels[fit]).predict(rows[fold.valid])
            tests.append(model.predict(rows[1200:])[:, None])
        return Predictions(oof[None, :, None], np.stack(tests) if tested else None, ("target",), "rows", plan.key)

    booster = HistGradientBoostingRegressor(max_iter=60, max_leaf_nodes=8)
    linear, boosted = member(Ridge(), honest=True), member(booster, honest=True)
    assert RMSE.score(truth, boosted.oof[0]) < 0.9 * RMSE.score(truth, linear.oof[0])
    assert implausible(boosted, {"linear": linear}, truth, plan, RMSE) is None
    ours = {"linear": linear, "boosted": boosted}
    assert "equal the labels" in implausible(member(ExtraTreesRegressor(5), honest=False), {}, truth, plan, RMSE)
    assert implausible(member(booster.set_params(max_leaf_nodes=31), honest=False), ours, truth, plan, RMSE)
    if tested:  # which gives away even a model that overfits only a little
        assert implausible(member(booster.set_params(max_leaf_nodes=8), honest=False), ours, truth, plan, RMSE)


@pytest.mark.parametrize("kind", TASKS)
def test_the_best_possible_model_is_plausible_and_one_that_saw_the_labels_is_not(kind):
    game, metric = contest(kind, plain_folds(1500), noises=(0.0, 0.8, 0.9)), find_metric(METRICS[TASKS[kind][0]])
    ours = game.members
    best = ours.pop("m0")
    assert implausible(best, ours, game.truth, game.plan, metric) is None
    ours = contest(kind, game.plan, noises=(0.3, 0.4)).members
    leaked = replace(ours["m1"], oof=(ours["m1"].oof + game.truth.dense) / 2)
    assert implausible(leaked, ours, game.truth, game.plan, metric)
