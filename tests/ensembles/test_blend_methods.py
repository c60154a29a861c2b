"""Each way of averaging, against a worked example or a brute-force search."""

from dataclasses import replace

import numpy as np
import pytest
from planted_members import contest, plain_folds
from scipy.optimize import minimize
from scipy.special import expit, logit, softmax
from scipy.stats import rankdata

from oofstack.competition.errors import UserError
from oofstack.competition.metrics import find_metric
from oofstack.ensembles.options import make_options
from oofstack.ensembles.procedure import build_ensemble


def build(game, name, truth=None, **options):
    options = make_options({"rule": "plain", **options})
    return build_ensemble(game.members, truth or game.truth, game.plan, find_metric(name), options)


@pytest.mark.parametrize(
    ("kind", "name", "options", "values", "expected"),
    [
        ("binary", "logloss", {"method": "mean"}, (0.1, 0.2, 0.9), 0.4),
        ("binary", "logloss", {"method": "geometric"}, (0.5, 0.5, 8 / 9), 2 / 3),
        ("binary", "accuracy", {"method": "vote"}, (0.6, 0.6, 0.0), 2 / 3),
        ("regression", "rmse", {"method": "geometric"}, (1, 2, 32), 4),
        ("regression", "rmsle", {"method": "mean"}, (0, 1, 31), 3),
        ("regression", "mae", {"method": "vote"}, (1, 50, 2), 2),
        ("regression", "rmse", {"method": "weights", "weights": {"m0": 3, "m2": 1}}, (4, 100, 8), 5),
        ("regression", "rmse", {"method": "mean", "weights": {"m0": 0.5}}, (4, 8, 16), 8),
    ],
)
def test_label_free_methods_match_worked_examples(kind, name, options, values, expected):
    ensemble = build(contest(kind, plain_folds(50)), name, **options).ensemble
    outputs = ensemble.outputs({f"m{index}": np.array([[value]]) for index, value in enumerate(values)})
    assert outputs.item() == pytest.approx(expected, abs=1e-3)


def test_a_geometric_mean_refuses_negative_targets():
    game = contest("regression", plain_folds(50), shift=-10)
    with pytest.raises(UserError, match="never negative"):
        build(game, "rmse", method="geometric")


def test_a_rank_blend_is_the_mean_rank_and_keeps_the_order_of_rows_beyond_its_range():
    game = contest("binary", plain_folds(3000))
    outcome = build(game, "auc", method="rank")
    ranks = np.mean([rankdata(member.oof[0, :, 0]) / 3000 for member in game.members.values()], axis=0)
    np.testing.assert_allclose(outcome.outputs[0, :, 0], ranks, atol=2e-3)
    extreme = outcome.ensemble.outputs(dict.fromkeys(game.margins, np.array([[1 - 1e-6], [1 - 1e-7]])))
    assert extreme[0] < extreme[1] <= 1


def test_under_auc_the_default_blend_is_a_probability():
    game = contest("binary", plain_folds(3000), shift=-3)
    assert build(game, "auc").ensemble.answers(game.fresh).mean() == pytest.approx(game.truth.labels.mean(), abs=0.03)


def mixed(kind, weights, values):
    if kind == "binary":
        return expit(np.tensordot(weights, logit(values), 1))
    return (
        softmax(np.tensordot(weights, np.log(values), 1), axis=1)
        if kind == "multiclass"
        else np.tensordot(weights, values, 1)
    )


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("regression", "rmse"),
        ("regression", "mae"),
        ("regression", "mape"),
        ("binary", "logloss"),
        ("multiclass", "logloss"),
    ],
)
def test_constrained_weights_reach_the_optimum_that_scipy_finds(kind, name):
    game, metric = contest(kind, plain_folds(10_000), noises=(0.5, 0.6, 0.9, 2.0)), find_metric(name)
    game.margins["biased"] = 2 * game.margins["m0"] + 1
    truth = replace(game.truth, weights=np.random.default_rng(0).uniform(0, 2, 10_000))
    values = np.stack([member.oof[0] for member in game.members.values()])

    def loss(weights):
        return metric.score(truth, mixed(kind, weights, values))

    sums_to_one = {"type": "eq", "fun": lambda weights: weights.sum() - 1}
    best = minimize(loss, np.full(5, 0.2), bounds=[(0, 1)] * 5, constraints=sums_to_one, tol=1e-10)
    found = build(game, name, truth, method="constrained").weights
    assert loss(np.array(list(found.values()))) == pytest.approx(best.fun, rel=2e-4)


def test_greedy_selection_equals_the_plain_loop_on_a_large_table_and_is_bagged_on_a_small_one():
    def plain_loop(game):
        errors = np.stack([member.oof[0, :, 0] for member in game.members.values()]) - game.truth.labels[:, 0]
        counts, trail = np.zeros(len(errors)), []
        for step in range(1, 101):
            losses = (((counts @ errors + errors) / step) ** 2).mean(axis=1)
            counts[losses.argmin()] += 1
            trail.append((losses.min(), list(counts / step)))
        return min(trail)[1]

    large, small = (contest("regression", plain_folds(rows), noises=(0.3, 0.4, 0.5, 0.9, 3)) for rows in (6000, 60))
    assert list(build(large, "rmse", method="greedy").weights.values()) == pytest.approx(plain_loop(large))
    bagged = build(small, "rmse", method="greedy").weights.values()
    assert np.count_nonzero(list(bagged)) > np.count_nonzero(plain_loop(small))


def test_on_few_rows_shrunk_weights_beat_exact_ones_on_fresh_rows():
    metric, ratios = find_metric("rmse"), []
    for seed in range(15):
        game = contest("regression", plain_folds(200), noises=np.linspace(0.2, 0.3, 8), fresh=5000, seed=seed)
        ensembles = (build(game, "rmse", method=method).ensemble for method in ("blend", "constrained"))
        ratios.append(np.divide(*(game.fresh_error(metric, ensemble.answers(game.fresh)) for ensemble in ensembles)))
    assert np.mean(ratios) < 0.998


def test_a_ranker_s_scale_and_per_query_level_change_no_weight():
    game = contest("ranking", plain_folds(1200))
    before = build(game, "ndcg@3", method="blend").weights
    game.margins["m1"] = 1000 * game.margins["m1"] + 500 * np.sin(game.everything.queries)[:, None]
    assert build(game, "ndcg@3", method="blend").weights == pytest.approx(before, abs=1e-4)
