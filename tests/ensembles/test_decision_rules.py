"""Thresholds, cut points, multipliers, calibration, clipping, rounding and the user's own function."""

from dataclasses import replace

import numpy as np
import pytest
from planted_members import contest, plain_folds
from sklearn.metrics import f1_score, precision_recall_curve

from oofstack.competition.errors import UserError
from oofstack.competition.extensions import scope
from oofstack.competition.metrics import find_metric, metric
from oofstack.ensembles.options import make_options
from oofstack.ensembles.procedure import Outcome, build_ensemble
from oofstack.ensembles.rules import postprocess


def build(game, scored_by, function=None, **options):
    scored_by = find_metric(scored_by) if isinstance(scored_by, str) else scored_by
    options = make_options({"method": "blend", **options})
    return build_ensemble(game.members, game.truth, game.plan, scored_by, options, postprocess=function)


def fresh_errors(game, scored_by):
    """With the fitted rule, and with the plain one."""
    ensembles = (build(game, scored_by, rule=rule).ensemble for rule in ("auto", "plain"))
    return [game.fresh_error(ensemble.metric, ensemble.answers(game.fresh)) for ensemble in ensembles]


@pytest.mark.parametrize(
    ("kind", "name", "shift"),
    [
        ("binary", "f1", -3),
        ("binary", "mcc", -3),
        ("multilabel", "f1_macro", -3),
        ("multiclass", "balanced_accuracy", np.array([3, 0, -1, -2])),
        ("multiclass", "f1_macro", np.array([4, 0, -1, -2])),
        ("ordinal", "qwk", 0),
    ],
)
def test_a_fitted_rule_beats_the_plain_one_on_fresh_rows(kind, name, shift):
    fitted, plain = fresh_errors(
        contest(kind, plain_folds(4000), noises=(0.1, 0.2, 0.3), fresh=20_000, shift=shift), name
    )
    assert fitted < 0.99 * plain


def test_the_threshold_is_about_as_good_as_an_exhaustive_search_s():
    game = contest("binary", plain_folds(5000), noises=(0.3,), shift=-2)
    oof = game.members["m0"].oof[0]
    precision, recall, _ = precision_recall_curve(game.truth.labels, oof)
    best = (2 * precision * recall / (precision + recall + 1e-12)).max()
    assert f1_score(game.truth.labels, build(game, "f1").ensemble.answers({"m0": oof})) > best - 0.005


@pytest.mark.parametrize("name", ["accuracy", "logloss"])
def test_true_probabilities_mostly_keep_the_plain_rule_and_distorted_ones_are_mended(name):
    games = [contest("binary", plain_folds(2000), noises=(0.0,), fresh=10_000, seed=seed) for seed in range(10)]
    assert sum(build(game, name).notes == ["Decision rule: plain."] for game in games) >= 7
    game = games[0]
    true_error = fresh_errors(game, name)[1]
    game.margins["m0"] = 2 * game.margins["m0"] + 2
    fitted, plain = fresh_errors(game, name)
    assert fitted < 1.03 * true_error < plain


def test_a_users_metric_with_a_column_of_costs_gets_its_own_threshold():
    with scope() as declared:

        @metric(higher_is_better=False, takes="label", columns=["loan"])
        def cost(labels, predicted, loan):
            return np.mean(np.where(labels > predicted, loan, predicted > labels))

    game = contest("binary", plain_folds(5000), noises=(0.0,))
    game.everything = replace(game.everything, columns={"loan": np.full(5600, 9.0)})
    # A miss costs nine false alarms, so the best threshold is 1 / (1 + 9).
    assert build(game, declared["metric"]["cost"]).ensemble.rule.cuts.item() == pytest.approx(0.1, abs=0.03)


def test_top_k_names_the_likeliest_classes_in_order():
    ensemble = build(contest("multiclass", plain_folds(100), noises=(0.5,)), "map@3").ensemble
    assert ensemble.answers({"m0": np.array([[0.2, 0.1, 0.4, 0.3]])}).tolist() == [[2, 3, 0]]


def test_whole_labels_are_answered_in_whole_numbers_under_mae_but_not_under_rmse():
    game = contest("regression", plain_folds(3000))
    game.everything = replace(game.everything, labels=np.rint(game.everything.labels / 2))
    game.margins = {name: own / 2 for name, own in game.margins.items()}
    assert [build(game, name).ensemble.rule.step for name in ("mae", "rmse")] == [1.0, None]


def test_clipping_and_rounding_follow_the_options():
    game = contest("regression", plain_folds(100), noises=(0.5,))
    values = {"m0": np.array([[-50.0], [10.26], [50.0]])}
    assert build(game, "rmse", clip=[0, 12], round=0.1).ensemble.answers(values).ravel().tolist() == [0, 10.3, 12]
    expected = [game.truth.labels.min(), 10.26, game.truth.labels.max()]
    assert build(game, "rmse", clip=True).ensemble.answers(values).ravel().tolist() == expected


def test_the_users_function_is_scored_applied_and_required_again_after_storage():
    with scope() as declared:
        postprocess(lambda outputs: outputs + 100)
    function, game = declared["postprocess"]["postprocess"], contest("regression", plain_folds(100), noises=(0.5,))
    outcome = build(game, "mae", function, rule="plain")
    assert outcome.score.score == pytest.approx(100, abs=1)
    stored = Outcome.from_state(outcome.to_state(), metric=find_metric("mae"), postprocess=function)
    np.testing.assert_array_equal(stored.ensemble.answers(game.fresh), game.fresh["m0"] + 100)
    with pytest.raises(UserError, match="postprocess"):
        Outcome.from_state(outcome.to_state(), metric=find_metric("mae"))


@pytest.mark.parametrize(
    ("function", "message"), [(np.mean, "same shape"), (lambda outputs: outputs * np.nan, "finite")]
)
def test_a_function_that_returns_the_wrong_thing_is_refused(function, message):
    with pytest.raises(UserError, match=message):
        build(contest("regression", plain_folds(100)), "rmse", function)


def test_numbers_that_are_off_in_scale_are_calibrated_unless_the_blend_was_spelt_out():
    game = contest("regression", plain_folds(2000), noises=(0.3, 0.3), fresh=5000)
    game.margins = {name: 0.7 * own for name, own in game.margins.items()}
    assert fresh_errors(game, "rmse")[0] < 1.07  # the labels' own noise is 1
    mean = build(game, "rmse", method="mean").ensemble.answers(game.fresh)
    np.testing.assert_allclose(mean, np.mean(list(game.fresh.values()), axis=0))
