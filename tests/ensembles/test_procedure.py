"""Who is kept, which ensemble is chosen, and whether its score can be believed."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from planted_members import Contest, contest, hold_out, plain_folds, simulate, time_folds
from sklearn.metrics import roc_auc_score

from oofstack.competition import formats
from oofstack.competition.errors import UserError
from oofstack.competition.metrics import find_metric
from oofstack.competition.truth import Truth
from oofstack.ensembles.options import EnsembleOptions, make_options
from oofstack.ensembles.procedure import Outcome, build_ensemble
from oofstack.models.lightgbm import LightGBM
from oofstack.models.protocol import Matrix

RMSE, AUC = find_metric("rmse"), find_metric("auc")


def build(game, metric=RMSE, members=None, **options):
    return build_ensemble(members or game.members, game.truth, game.plan, metric, make_options(options))


def fresh_error(game, outcome, metric=RMSE, passthrough=None):
    return game.fresh_error(metric, outcome.ensemble.answers(game.fresh, passthrough))


def planted(kind, seed, rows=4000):
    generator = np.random.default_rng(seed)
    truth, signal = simulate(kind, rows + 20_000, generator)
    first, second, third = generator.normal(size=(3, *signal.shape))
    good = signal + 0.6 * first
    margins = {"good": good, "copy": good.copy(), "noisy": good + 0.7 * second, "independent": signal + 0.9 * third}
    return Contest(truth, plain_folds(rows), margins)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("kind", "name"), [("regression", "rmse"), ("binary", "auc"), ("multiclass", "logloss")])
def test_a_copy_and_a_noisy_twin_go_and_a_weak_independent_member_stays(kind, name, seed):
    game, metric = planted(kind, seed), find_metric(name)
    outcome = build(game, metric)
    verdicts = {verdict.name: verdict for verdict in outcome.verdicts}
    assert (verdicts["copy"].kept, verdicts["copy"].reason) == (False, "copy of good (error correlation 1.000)")
    assert outcome.weights["noisy"] < 0.05
    assert verdicts["independent"].reason.startswith("weak alone, but adds")
    assert game.fresh_error(metric, game.fresh["independent"]) > game.fresh_error(metric, game.fresh["good"])
    without = build(game, metric, exclude=["independent"])
    assert fresh_error(game, outcome, metric) < 0.99 * fresh_error(game, without, metric)


def test_it_says_when_one_model_is_enough_and_obeys_a_forced_member():
    game = planted("regression", 0)
    alone = build(game, method="blend", exclude=["independent", "noisy"])
    assert (alone.chosen, alone.notes[0].partition(".")[0]) == ("good", "One model is enough: nothing adds to good")
    assert build(game, method="blend", include=["noisy"]).weights["noisy"] >= 0.05


@pytest.mark.slow
def test_a_blend_of_pure_noise_reports_chance_where_its_own_rows_would_flatter_it():
    reported, flattered = [], []
    for seed in range(20):
        generator = np.random.default_rng(seed)
        truth = Truth("binary", generator.integers(2, size=(1000, 1)).astype(float), classes=("0", "1"))
        noise = {f"m{index}": generator.normal(size=(1000, 1)) for index in range(200)}
        members = Contest(truth, plain_folds(1000), noise).members
        outcome = build_ensemble(members, truth, plain_folds(1000), AUC)
        reported.append(outcome.score.score)
        own_rows = outcome.ensemble.outputs({name: member.oof[0] for name, member in members.items()})
        flattered.append(roc_auc_score(truth.labels, own_rows))
    assert 0.48 < np.mean(reported) < 0.52
    assert np.mean(flattered) > 0.6


@pytest.mark.parametrize("plan", [plain_folds(600), plain_folds(600, 2), time_folds(600), hold_out(600)])
@pytest.mark.parametrize(
    ("kind", "name", "options"),
    [
        ("binary", "f1", {}),
        ("binary", "auc", {"method": "greedy"}),
        ("multiclass", "logloss", {"method": "stack", "levels": 2}),
        ("regression", "mae", {"clip": True}),
        ("ordinal", "qwk", {}),
    ],
)
def test_a_fold_s_answers_do_not_move_with_its_own_labels(kind, name, options, plan):
    game, metric = contest(kind, plan, shift=-1), find_metric(name)
    fold = plan.second_level()[1]
    labels = game.truth.labels.copy()
    labels[fold.valid] = labels[fold.valid][::-1] * (5 if kind == "regression" else 1)
    before, after = (
        build_ensemble(game.members, truth, plan, metric, make_options(options))
        for truth in (game.truth, replace(game.truth, labels=labels))
    )
    np.testing.assert_array_equal(before.outputs[0, fold.valid], after.outputs[0, fold.valid])
    np.testing.assert_array_equal(before.answers[0, fold.valid], after.answers[0, fold.valid])
    # The control: the fit on all rows does see those labels.
    own_rows = {name: member.oof[0, fold.valid] for name, member in game.members.items()}
    assert not np.array_equal(before.ensemble.outputs(own_rows), after.ensemble.outputs(own_rows))


def test_under_time_folds_no_answer_moves_with_later_labels():
    game = contest("regression", time_folds(600))
    labels = game.truth.labels.copy()
    labels[400:] += 3 * game.margins["m2"][400:600]
    changed = build_ensemble(game.members, replace(game.truth, labels=labels), game.plan, RMSE)
    np.testing.assert_array_equal(changed.answers[:, :500], build(game).answers[:, :500])
    assert not np.array_equal(changed.answers[:, 500:], build(game).answers[:, 500:])


def regimes(kind, seed, *, differ, rows=3000):
    """Two members, each the better one on its own side of a column if they `differ`; and that column beside noise."""
    generator = np.random.default_rng(seed)
    truth, signal = simulate(kind, rows + 5000, generator)
    columns = generator.normal(size=(len(signal), 3)).astype(np.float32)
    left = columns[:, :1] < 0
    noises = [np.where(side, 0.2, 1.2) if differ else 0.7 for side in (left, ~left)]
    margins = {
        name: signal + noise * generator.normal(size=signal.shape) for name, noise in zip("ab", noises, strict=True)
    }
    matrix = Matrix(columns, (0, 0, 0))
    return Contest(truth, plain_folds(rows), margins), matrix[:rows], matrix[rows:]


@pytest.mark.parametrize("levels", [1, 2])
@pytest.mark.parametrize(("kind", "name"), [("regression", "rmse"), ("binary", "auc"), ("multiclass", "logloss")])
def test_the_stack_is_chosen_and_wins_where_the_best_member_differs_by_regime(kind, name, levels):
    (game, columns, fresh_columns), metric = regimes(kind, 0, differ=True), find_metric(name)
    options = EnsembleOptions(levels=levels)
    outcome = build_ensemble(game.members, game.truth, game.plan, metric, options, passthrough=columns)
    assert (outcome.chosen, len(outcome.ensemble.stacks)) == ("stack", levels)
    blend = build(game, metric, method="blend")
    assert fresh_error(game, outcome, metric, fresh_columns) < 0.99 * fresh_error(game, blend, metric)


def test_with_no_columns_the_stack_finds_a_regime_in_the_height_of_the_prediction():
    generator = np.random.default_rng(0)
    truth, signal = simulate("regression", 8000, generator)
    sides = {"low": signal < 10, "high": signal >= 10}
    margins = {
        name: signal + np.where(side, 0.2, 1) * generator.normal(size=side.shape) for name, side in sides.items()
    }
    game = Contest(truth, plain_folds(3000), margins)
    assert build(game).chosen == "stack"
    assert fresh_error(game, build(game)) < 0.98 * fresh_error(game, build(game, method="blend"))


@pytest.mark.parametrize("passed", [True, False])
@pytest.mark.parametrize(("kind", "name"), [("regression", "rmse"), ("binary", "auc")])
def test_without_regimes_the_blend_is_chosen(kind, name, passed):
    chosen = []
    for seed in range(10):
        game, columns, _ = regimes(kind, seed, differ=False)
        passthrough = columns if passed else None
        chosen.append(
            build_ensemble(game.members, game.truth, game.plan, find_metric(name), passthrough=passthrough).chosen
        )
    assert chosen.count("blend") >= 8


@pytest.mark.parametrize("levels", [1, 2])
def test_a_booster_as_the_stacker_wins_on_regimes_and_survives_storage(levels):
    game, columns, fresh_columns = regimes("regression", 0, differ=True)
    game.plan = plain_folds(3000, 3)
    options = EnsembleOptions(stacker_settings={"learning_rate": 0.2, "num_leaves": 8}, levels=levels)
    outcome = build_ensemble(
        game.members, game.truth, game.plan, RMSE, options, stacker=LightGBM(), passthrough=columns
    )
    state = formats.decode(*formats.encode(outcome.to_state()))
    stored = Outcome.from_state(state, metric=RMSE, stacker=LightGBM())
    assert stored.chosen == "stack"
    error = fresh_error(game, stored, RMSE, fresh_columns)
    assert error == fresh_error(game, outcome, RMSE, fresh_columns) < fresh_error(game, build(game, method="blend"))
    with pytest.raises(UserError, match="stacker"):
        Outcome.from_state(state, metric=RMSE)


def test_a_member_from_other_folds_may_blend_but_not_stack():
    game = contest("regression", plain_folds(400, repeats=2))
    members = game.members
    members["m1"] = replace(members["m1"], oof=members["m1"].oof[:1].copy(), plan_key=None)
    members["m1"].oof[0, :10] = np.nan
    outcome = build(game, members=members)
    assert (outcome.approximate, outcome.chosen) == (True, "blend")
    assert np.isnan(outcome.outputs[:, :10]).all() and np.isfinite(outcome.score.score)
    assert not build(game, members=members, exclude=["m1"]).approximate
    with pytest.raises(UserError, match="m1: not made on these folds"):
        build(game, members=members, method="stack")


@pytest.mark.parametrize("method", ["auto", "mean", "rank"])
def test_a_test_only_member_joins_at_a_hand_set_share_and_takes_the_score_away(method):
    game = contest("regression", plain_folds(400))
    members = game.members
    members["m2"] = replace(members["m2"], oof=None)
    ignored = build(game, members=members, method=method)
    assert ignored.score is not None and ignored.weights["m2"] == 0
    joined = build(game, members=members, method=method, weights={"m2": 0.25}, rule="plain")
    assert joined.score is None and joined.weights["m2"] == 0.25
    expected = sum(weight * game.fresh[name] for name, weight in joined.weights.items())
    # Ranks are turned back into the target's units, so they give nearly the same.
    assert np.abs(joined.ensemble.outputs(game.fresh) - expected).mean() < (0.1 if method == "rank" else 1e-12)
    alone = build(game, members={"m2": members["m2"]}, weights={"m2": 3})
    np.testing.assert_array_equal(alone.ensemble.answers(game.fresh), game.fresh["m2"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metod": "mean"}, "Did you mean 'method'"),
        ({"method": "gredy"}, "Did you mean 'greedy'"),
        ({"rule": "plane"}, "Did you mean 'plain'"),
        ({"include": ["m11"]}, "Did you mean 'm1'"),
        ({"levels": 3}, "levels must be 1 or 2"),
        ({"weights": {"m0": -1}}, "from zero up"),
        ({"clip": [2, 1]}, r"\[low, high\]"),
        ({"round": 0}, "a step"),
        ({"method": "weights"}, "needs weights"),
        ({"include": ["m0"], "exclude": ["m0"]}, "both"),
        ({"exclude": ["m0", "m1", "m2"]}, "No member is left"),
        ({"method": "stack", "weights": {"m0": 0.2}}, "weighed by hand"),
        ({"include": ["m1"], "weights": {"m0": 1}}, "no share for m1"),
    ],
)
def test_a_mistaken_option_is_named(options, message):
    with pytest.raises(UserError, match=message):
        build(contest("regression", plain_folds(30)), **options)


def test_the_default_procedure_loads_no_heavy_library():
    code = "import sys, oofstack.ensembles.plausibility; print({'sklearn', 'scipy.stats', 'torch'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "set()\n"
