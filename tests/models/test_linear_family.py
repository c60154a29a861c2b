import numpy as np
import pytest
from family_examples import fit_predict, fitting_of, matrix_of, rmse
from scipy.special import expit, softmax
from sklearn.linear_model import ElasticNet, LogisticRegression, Ridge

from oofstack.competition.errors import UserError
from oofstack.models import linear
from oofstack.models.linear import Linear


def standard_table(rows=500, columns=6):
    random = np.random.default_rng(0)
    values = random.uniform(size=(rows, columns))
    values = (values - values.mean(axis=0)) / values.std(axis=0)
    return values, values[:, 0] - 0.5 * values[:, 1] + 0.5 * random.normal(size=rows)


def test_ridge_with_weights_equals_scikit_learns():
    values, labels = standard_table()
    weights = np.linspace(0.1, 1.9, 500)
    ours = fit_predict(Linear(), values, labels, weights=weights, settings={"knots": 0, "strength": 50})
    np.testing.assert_allclose(ours[:, 0], Ridge(50).fit(values, labels, weights).predict(values), atol=2e-3)


@pytest.mark.parametrize(("penalty", "ratio"), [("l1", 1.0), ("elasticnet", 0.5)])
def test_sparse_penalties_equal_scikit_learns_and_give_exact_zeros(penalty, ratio):
    values, labels = standard_table()
    state = Linear().fit(fitting_of(values, labels, settings={"knots": 0, "strength": 100, "penalty": penalty}))
    theirs = ElasticNet(100 / 500, l1_ratio=ratio).fit(values, labels)
    np.testing.assert_allclose(state["coefficients"][0, 1:], theirs.coef_, atol=2e-3)
    assert Linear().importance(state).astype(bool).tolist() == [True, True, False, False, False, False]


@pytest.mark.parametrize(("objective", "edges"), [("binary", [0]), ("multiclass", [-0.5, 0.7])])
def test_probabilities_equal_logistic_regressions(objective, edges):
    values, labels = standard_table()
    classes = np.digitize(labels, edges)
    ours = fit_predict(Linear(), values, classes, objective, settings={"knots": 0, "strength": 2})
    theirs = LogisticRegression(C=0.5, tol=1e-8).fit(values, classes).predict_proba(values)
    chances = expit(ours) if objective == "binary" else softmax(ours, axis=1)
    np.testing.assert_allclose(chances, theirs[:, -ours.shape[1] :], atol=3e-3)


def test_the_absolute_loss_finds_the_median():
    values, _ = standard_table(3000, 2)
    labels = values[:, 0] + np.random.default_rng(1).exponential(size=3000)
    assert rmse(fit_predict(Linear(), values, labels, "absolute"), values[:, 0] + np.log(2)) < 0.08


@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_the_strength_suits_the_table(penalty):
    values, _ = standard_table(400, 20)
    noise = np.random.default_rng(1).normal(size=400)
    assert fit_predict(Linear(), values, noise, settings={"penalty": penalty}).std() < 0.25
    assert fit_predict(Linear(), values, noise, settings={"penalty": penalty, "strength": 0.01}).std() > 0.35
    assert rmse(fit_predict(Linear(), values, values[:, 0], settings={"penalty": penalty}), values[:, 0]) < 0.02


def test_splines_follow_a_curve_and_level_off_beyond_the_data():
    values = np.linspace(-3, 3, 2000)
    predicted = fit_predict(Linear(), values, np.sin(2 * values) + values, on=[0.8, 3, 1e30])[:, 0]
    np.testing.assert_allclose(predicted, [np.sin(1.6) + 0.8, np.sin(6) + 3, np.sin(6) + 3], atol=0.1)


def test_one_wild_fitting_value_does_not_flatten_the_slope():
    values, labels = standard_table()
    wild = values.copy()
    wild[0, 0] = 1e30
    predicted = fit_predict(Linear(), wild, labels, on=values, settings={"knots": 0})
    assert rmse(predicted, values[:, 0] - 0.5 * values[:, 1]) < 0.25


def test_thousands_of_levels_and_gaps_have_their_own_effects():
    random = np.random.default_rng(0)
    codes, effects, gaps = random.integers(3000, size=30_000), random.normal(size=3000), random.random(30_000) < 0.2
    values = np.column_stack([codes, np.where(gaps, np.nan, random.normal(size=30_000))])
    expected = effects[codes] + 2 * gaps
    assert (
        rmse(fit_predict(Linear(), values, expected + 0.3 * random.normal(size=30_000), levels=(3000, 0)), expected)
        < 0.12
    )


def test_a_table_too_large_to_hold_learns_from_all_its_rows(monkeypatch):
    monkeypatch.setattr(linear, "_MOST_CELLS", 1)
    random = np.random.default_rng(0)
    codes, effects = random.integers(400, size=40_000), random.normal(size=400)
    labels = effects[codes] + random.normal(size=40_000)

    def error(rows):
        return rmse(fit_predict(Linear(), codes[:rows], labels[:rows], levels=(400,), on=np.arange(400)), effects)

    assert error(40_000) < 0.2 < 0.4 < error(1_000)


def test_contributions_are_each_columns_own_effect():
    values, _ = standard_table()
    state = Linear().fit(fitting_of(values, 3 * values[:, 2] + 1))
    expected = np.zeros((500, 7))
    expected[:, 2], expected[:, 6] = 3 * values[:, 2], 1
    np.testing.assert_allclose(Linear().contributions(state, matrix_of(values))[:, 0], expected, atol=0.02)


@pytest.mark.parametrize("settings", [{"penalty": "l3"}, {"strength": -1}, {"knots": 2.5}, {"l1_ratio": "half"}])
def test_a_bad_value_is_refused_with_what_is_allowed(settings):
    with pytest.raises(UserError, match=f"{next(iter(settings))} is .* Set it to"):
        Linear().check(settings)
