import sys

import numpy as np
import pytest
from family_examples import examples_of, fit_predict, fitting_of, matrix_of, rmse
from scipy.special import expit, softmax
from sklearn.ensemble import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.metrics import log_loss
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from oofstack.competition.errors import UserError
from oofstack.models.catboost import CatBoost
from oofstack.models.estimators import Estimator, Functions

LEVELS = (0, 0, 3)


def messy_table():
    """A useful column with gaps, a useless one on a far larger scale, and levels whose order means nothing."""
    random = np.random.default_rng(0)
    useful, useless, codes = random.normal(size=600), 1e6 * random.normal(size=600), random.integers(3, size=600)
    signal = useful + 3 * (codes == 1) + 0.2 * random.normal(size=600)
    return np.column_stack([np.where(random.random(600) < 0.05, np.nan, useful), useless, codes]), signal


@pytest.mark.parametrize(
    "estimator",
    [RandomForestClassifier(15), AdaBoostClassifier(n_estimators=15), SVC(), GaussianNB(), MultinomialNB()],
    ids=lambda estimator: type(estimator).__name__,
)
def test_classifiers_learn_from_a_messy_table_with_a_class_absent(estimator):
    values, signal = messy_table()
    labels = 2 * (signal > 1.5)
    keywords = {"on": values[400:], "levels": LEVELS, "outputs": 4}
    logits = fit_predict(Estimator(estimator), values[:400], labels[:400], "multiclass", **keywords)
    assert (logits.argmax(axis=1) == labels[400:]).mean() > 0.85
    assert softmax(logits, axis=1)[:, [1, 3]].max() < 1e-5


def test_a_pipeline_gets_raw_numbers_weights_and_settings():
    values, signal = messy_table()
    values, labels, weights = values[:, :2].astype(np.float32).astype(float), signal > 1, np.linspace(0.1, 1.9, 600)
    pipeline = make_pipeline(SimpleImputer(strategy="constant", fill_value=9), StandardScaler(), LogisticRegression())
    settings = {"logisticregression__C": 0.01}
    ours = fit_predict(Estimator(pipeline), values, labels, "binary", weights=weights, settings=settings)
    pipeline.set_params(**settings).fit(values, labels, logisticregression__sample_weight=weights)
    np.testing.assert_allclose(expit(ours[:, 0]), pipeline.predict_proba(values)[:, 1], atol=1e-8)


def test_an_estimator_that_takes_no_weights_gets_rows_drawn_by_them():
    labels = np.arange(400) % 2
    predicted = fit_predict(Estimator(KNeighborsRegressor(100)), np.arange(400), labels, weights=0.2 + 1.6 * labels)
    assert predicted.mean() == pytest.approx(0.9, abs=0.11)


def test_native_categories_a_seed_and_threads_are_passed_on():
    values, signal = messy_table()
    state = Estimator(HistGradientBoostingRegressor(max_iter=2)).fit(fitting_of(values, signal, levels=LEVELS, seed=5))
    assert state["estimator"].is_categorical_.tolist() == [False, False, True]
    assert state["estimator"].random_state == 5
    forest = Estimator(RandomForestClassifier(2, n_jobs=-1)).fit(fitting_of(values, signal > 1, "binary"))
    assert forest["estimator"].n_jobs == 1


def test_the_boosters_own_wrappers_take_native_categories():
    from lightgbm import LGBMRegressor
    from xgboost import XGBRegressor

    values, signal = messy_table()
    for wrapper in (LGBMRegressor(n_estimators=30, verbosity=-1, min_data_per_group=5), XGBRegressor(n_estimators=10)):
        state = Estimator(wrapper).fit(fitting_of(values, signal, levels=LEVELS))
        assert (state["estimator"].n_features_in_, state["estimator"].n_jobs) == (3, 1)
        assert rmse(Estimator(wrapper).predict(state, matrix_of(values, LEVELS), 1), signal) < 0.5


def test_adaboosts_curve_is_the_loss_of_each_number_of_rounds():
    values, signal = messy_table()
    labels, model = signal > 1.5, Estimator(AdaBoostClassifier(n_estimators=12))
    watch = examples_of(values[400:], labels[400:], LEVELS)
    pilot = model.fit(fitting_of(values[:400], labels[:400], "binary", levels=LEVELS, watch=watch))
    short = model.fit(fitting_of(values[:400], labels[:400], "binary", levels=LEVELS, rounds=5))
    assert len(short["estimator"].estimators_) == 5
    assert pilot["curve"][4] == pytest.approx(log_loss(labels[400:], expit(model.predict(short, watch.matrix, 1))))
    assert pilot["curve"].argmin() > 0
    assert model.staged({}) and Estimator(AdaBoostRegressor()).staged({}) and not Estimator(SVC()).staged({})


def test_a_loss_for_counts_gets_the_target_as_it_is():
    assert Estimator(LinearRegression()).scales_target({})
    assert not Estimator(PoissonRegressor()).scales_target({})
    assert not Estimator(HistGradientBoostingRegressor()).scales_target({"loss": "poisson"})


@pytest.mark.parametrize(
    ("estimator", "objective", "remedy"),
    [
        (SVC(), "squared", "Use a regressor"),
        (LinearRegression(), "multiclass", "Use a classifier"),
        (SVC, "binary", "instance"),
    ],
)
def test_the_wrong_kind_of_estimator_is_refused(estimator, objective, remedy):
    with pytest.raises(UserError, match=remedy):
        Estimator(estimator).fit(fitting_of(np.arange(6), [0, 1, 2] * 2, objective))


def test_a_fit_function_gets_only_what_it_names():
    def fit(X, y, weights, categorical, seed, rounds=7, shift=0.0):
        return {"offers": (categorical, seed, rounds), "mean": np.average(y, weights=weights) + shift}

    model = Functions(fit, lambda fitted, X: np.full(len(X), fitted["mean"]))
    fitting = fitting_of(
        [[1, 0], [2, 1]], [0, 4], levels=(0, 2), weights=np.array([0.5, 1.5]), seed=3, settings={"shift": 10}
    )
    state = model.fit(fitting)
    assert state["fitted"]["offers"] == ([1], 3, 7)
    assert model.predict(state, fitting.examples.matrix, 1).tolist() == [[13], [13]]
    assert model.fit(fitting_of([1, 2], [0, 4], rounds=2))["fitted"]["offers"] == ([], 0, 2)
    with pytest.raises(UserError, match="Did you mean 'shift'"):
        model.check({"shfit": 1})


def constant_functions(row):
    return Functions(lambda X, y: None, lambda fitted, X: np.array([row] * len(X)))


@pytest.mark.parametrize("row", [0.8, [0.8], [0.2, 0.8]])
def test_a_predict_function_may_give_one_chance_or_two(row):
    np.testing.assert_allclose(fit_predict(constant_functions(row), [1, 2], [0, 1], "binary"), np.log([[4], [4]]))


def test_a_predict_function_may_answer_for_the_classes_that_it_saw():
    logits = fit_predict(constant_functions([0.25, 0.75]), [1, 2], [0, 2], "multiclass")
    np.testing.assert_allclose(softmax(logits[0]), [0.25, 0, 0.75], atol=1e-5)


@pytest.mark.parametrize(("row", "message"), [([0.2, 0.3, 0.5], r"shape \(2, 3\)"), (2.5, "return probabilities")])
def test_a_wrong_answer_from_a_predict_function_is_refused(row, message):
    with pytest.raises(UserError, match=message):
        fit_predict(constant_functions(row), [1, 2], [0, 1], "binary")


def test_catboost_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "catboost", None)
    with pytest.raises(UserError, match="pip install catboost"):
        CatBoost().check({"depth": 3})


def test_catboost_writes_no_files_and_saves_equal_fits_as_equal_bytes(tmp_path, monkeypatch):
    pytest.importorskip("catboost")
    monkeypatch.chdir(tmp_path)
    fitting = fitting_of(*messy_table(), levels=LEVELS, settings={"n_estimators": 5, "one_hot_max_size": 2})
    assert CatBoost().fit(fitting)["booster"] == CatBoost().fit(fitting)["booster"]
    assert not list(tmp_path.iterdir())
