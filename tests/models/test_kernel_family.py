import numpy as np
import pytest
from family_examples import fit_predict, fitting_of, matrix_of, rmse
from scipy.optimize import approx_fprime
from scipy.special import expit
from sklearn.gaussian_process.kernels import Matern

from oofstack.models.kernel import Kernel, _solve
from oofstack.models.kernel_likelihood import matern, negative_evidence


def random_table(rows, columns):
    return np.random.default_rng(0).normal(size=(rows, columns))


def test_the_kernel_equals_scikit_learns():
    values = random_table(20, 3)
    np.testing.assert_allclose(matern(values, values[:5]), Matern(3**0.5, nu=1.5)(values, values[:5]), atol=1e-12)


@pytest.mark.parametrize("targets", [1, 3])
def test_the_likelihoods_gradient_equals_finite_differences(targets):
    values = random_table(30, 4 + targets)
    data = (values[:, :4], np.array([0, 1, 2, 2]), values[:, 4:] + values[:, :1], np.linspace(0.5, 1.5, 30))
    point = np.array([-0.5, 0.2, -1.0, -2.0])
    expected = approx_fprime(point, lambda parameters: negative_evidence(parameters, *data)[0], 1e-6)
    np.testing.assert_allclose(negative_evidence(point, *data)[1], expected, atol=1e-3)


def test_leave_one_out_errors_equal_refits_without_each_row():
    values = random_table(15, 3)
    features, targets, noises = values[:, :2], values[:, 2:], np.linspace(0.1, 0.3, 15)
    kernel, expected = matern(features, features), []
    for row, rest in enumerate(~np.eye(15, dtype=bool)):
        duals = np.linalg.solve(kernel[rest][:, rest] + np.diag(noises[rest]), targets[rest])
        expected.append(targets[row] - kernel[row, rest] @ duals)
    np.testing.assert_allclose(_solve(features, slice(None), targets, noises)[1], expected, atol=1e-8)


@pytest.mark.parametrize("settings", [{}, {"centres": 120}])
def test_length_scales_find_the_columns_that_matter(settings):
    values = random_table(500, 8)
    labels = np.sin(2 * values[:, 0]) * values[:, 1]
    fitted, fixed = (
        Kernel().fit(fitting_of(values[:300], labels[:300], settings=settings | {"search_steps": steps}))
        for steps in (15, 0)
    )
    errors = [rmse(Kernel().predict(state, matrix_of(values[300:]), 1), labels[300:]) for state in (fitted, fixed)]
    assert errors[0] < 0.4 * errors[1]
    assert set(np.argsort(fitted["scales"].reshape(2, 8).max(axis=0))[-2:]) == {0, 1}


@pytest.mark.parametrize("settings", [{}, {"centres": 400}])
def test_probabilities_are_near_the_true_ones(settings):
    values = random_table(1200, 2)
    chances = expit(2 * values[:, 0] - values[:, 1] ** 2)
    labels = np.random.default_rng(1).random(1200) < chances
    settings = settings | {"search_rows": 300}
    logits = fit_predict(Kernel(), values[:800], labels[:800], "binary", on=values[800:], settings=settings)
    assert rmse(expit(logits), chances[800:]) < 0.07


def test_the_absolute_loss_leans_to_the_median():
    values, labels = random_table(400, 1), np.random.default_rng(1).exponential(size=400)
    assert fit_predict(Kernel(), values, labels, "absolute").mean() == pytest.approx(np.median(labels), abs=0.12)
