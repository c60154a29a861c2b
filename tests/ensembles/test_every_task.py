"""Every task, metric, method and fold plan gives an ensemble that can be scored, stored and applied row by row."""

from dataclasses import replace

import numpy as np
import pytest
from planted_members import TASKS, contest, hold_out, plain_folds, time_folds

from oofstack.competition import formats
from oofstack.competition.metrics import BUILT_IN, find_metric
from oofstack.ensembles.options import METHODS, EnsembleOptions
from oofstack.ensembles.procedure import Outcome, build_ensemble

pytestmark = pytest.mark.filterwarnings("error")

USUAL = {
    "binary": "auc",
    "multilabel": "logloss",
    "multiclass": "f1_macro",
    "regression": "mae",
    "multitarget": "rmsle",
    "ordinal": "qwk",
    "ranking": "ndcg@3",
}
PAIRS = [(kind, name) for kind in TASKS for name, metric in BUILT_IN.items() if TASKS[kind][0] in metric.tasks]
PAIRS += [("multiclass", "map@3"), ("ranking", "ndcg@3"), ("ranking", "map")]
PLANS = {
    "repeats": plain_folds(120, 3, repeats=2),
    "two folds": plain_folds(120, 2),
    "time": time_folds(120, gap=3),
    "hold-out": hold_out(120),
    "six rows": plain_folds(6),
    "six rows held out": hold_out(6),
}


def check(game, metric, options=None, truth=None):
    truth = game.truth if truth is None else truth
    outcome = build_ensemble(game.members, truth, game.plan, metric, options or EnsembleOptions())
    assert (np.isfinite(outcome.answers).all(axis=2) == game.plan.mask).all()
    assert sum(outcome.weights.values()) == pytest.approx(1)
    assert {verdict.name for verdict in outcome.verdicts if verdict.kept} == set(outcome.ensemble.members)

    suffix, content = formats.encode(outcome.to_state())
    assert b'"pickle"' not in content
    stored = Outcome.from_state(formats.decode(suffix, content), metric=metric)
    fresh = {name: game.fresh[name] for name in outcome.ensemble.members}
    answers = outcome.ensemble.answers(fresh)
    assert np.isfinite(answers).all()
    assert answers.shape == metric.answers(truth, game.fresh["m0"]).shape
    np.testing.assert_array_equal(stored.ensemble.answers(fresh), answers)
    one_row = {name: values[7:8] for name, values in fresh.items()}
    np.testing.assert_array_equal(stored.ensemble.outputs(one_row), outcome.ensemble.outputs(fresh)[7:8])
    return outcome, game.fresh_error(metric, answers)


@pytest.mark.parametrize(("kind", "name"), PAIRS)
def test_every_metric_beats_the_worst_member_on_fresh_rows(kind, name):
    game, metric = contest(kind, plain_folds(300, 3), noises=(0.5, 0.6, 4.0), shift=-1), find_metric(name)
    outcome, error = check(game, metric)
    assert np.isfinite(outcome.score.score)
    if name != "recall":  # which noise raises, by calling more rows positive
        assert error < game.fresh_error(metric, metric.answers(game.truth, game.fresh["m2"]))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", TASKS)
def test_every_method_beats_the_worst_member_with_weighted_rows(kind, method):
    if (kind, method) == ("ranking", "geometric"):
        pytest.skip("scores may be negative")
    game, metric = contest(kind, plain_folds(240, 3), noises=(0.5, 0.6, 2.0)), find_metric(USUAL[kind])
    truth = replace(game.truth, weights=np.random.default_rng(0).uniform(0.2, 3, 240))
    options = EnsembleOptions(method, weights={"m0": 2, "m1": 1} if method == "weights" else {})
    error = check(game, metric, options, truth)[1]
    assert error < game.fresh_error(metric, metric.answers(game.truth, game.fresh["m2"]))


@pytest.mark.parametrize("method", ["auto", "stack", "greedy"])
@pytest.mark.parametrize("plan", PLANS)
@pytest.mark.parametrize("kind", TASKS)
def test_every_fold_plan_answers_for_just_the_validated_rows(kind, plan, method):
    check(contest(kind, PLANS[plan], fresh=30), find_metric(USUAL[kind]), EnsembleOptions(method))


@pytest.mark.parametrize("kind", TASKS)
def test_one_member_passes_through_unchanged(kind):
    game = contest(kind, plain_folds(60), noises=(0.5,))
    outcome = check(game, find_metric(USUAL[kind]), EnsembleOptions(rule="plain"))[0]
    assert outcome.chosen == "m0"
    np.testing.assert_array_equal(outcome.outputs, game.members["m0"].oof)


@pytest.mark.parametrize("method", ["auto", "stack"])
@pytest.mark.parametrize("name", ["logloss", "balanced_accuracy", "f1_macro", "auc"])
def test_a_class_of_one_row_and_a_class_of_none_keep_their_columns(name, method):
    game = contest("multiclass", plain_folds(100))
    labels = np.minimum(game.truth.labels, 1)
    labels[0] = 2
    outcome = check(game, find_metric(name), EnsembleOptions(method), replace(game.truth, labels=labels))[0]
    np.testing.assert_allclose(outcome.outputs.sum(axis=2), 1)


@pytest.mark.parametrize("method", ["auto", "stack", "greedy", "constrained"])
@pytest.mark.parametrize(("kind", "name"), [("regression", "rmse"), ("regression", "mae"), ("binary", "logloss")])
def test_a_perfect_member_is_found_among_constant_and_wild_ones(kind, name, method):
    game = contest(kind, plain_folds(200), noises=(1e6, 0.5))
    labels = game.everything.labels
    game.margins |= {"exact": labels if kind == "regression" else 1e3 * (2 * labels - 1), "flat": 0 * labels}
    assert check(game, find_metric(name), EnsembleOptions(method))[1] < 0.02
