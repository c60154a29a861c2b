"""What every family must do on every task. A family added to `BUILT_IN` is picked up here by itself."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from family_examples import SMALL_FITS, fitting_of, matrix_of
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge

from oofstack.competition import formats
from oofstack.competition.errors import UserError
from oofstack.competition.losses import row_losses
from oofstack.competition.truth import Truth
from oofstack.models import training
from oofstack.models.estimators import Estimator
from oofstack.models.families import BUILT_IN
from oofstack.models.matrix import assemble, describe_columns

TASKS = {
    "binary": "log",
    "multiclass": "log",
    "multilabel": "log",
    "regression": "squared",
    "median": "absolute",
    "two_targets": "squared",
    "ordinal": "squared",
    "ranking": "ranking",
}
WRAPPED = {
    "estimator": (LogisticRegression(), Ridge()),
    "staged_estimator": (HistGradientBoostingClassifier(max_iter=12), HistGradientBoostingRegressor(max_iter=12)),
}
FIT, FRESH = np.arange(300), np.arange(300, 600)

every_family = pytest.mark.parametrize("family", [*BUILT_IN, *WRAPPED])
every_task = pytest.mark.parametrize("task", TASKS)
three_tasks = pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])


@cache
def table(task):
    random = np.random.default_rng(0)
    first, second, noise = random.normal(size=(3, 600))
    kind = random.choice(["a", "b", "c"], 600, p=[0.5, 0.3, 0.2])
    signal = first + np.abs(second) - 0.8 + 1.5 * (kind == "b") + 0.3 * noise
    frame = pd.DataFrame({"first": first, "kind": kind, "second": np.where(random.random(600) < 0.1, np.nan, second)})
    grades, pair = np.digitize(signal, [-0.2, 1.0])[:, None] * 1.0, np.column_stack([signal, -first])
    truths = {
        "binary": Truth("binary", (signal > 0.5)[:, None] * 1.0, classes=("no", "yes")),
        "multiclass": Truth("multiclass", grades, classes=("x", "y", "z")),
        "multilabel": Truth("binary", (pair > 0.5) * 1.0, ("one", "two"), ("no", "yes")),
        "two_targets": Truth("regression", pair * [1, 50], ("one", "two")),
        "ordinal": Truth("ordinal", grades, classes=("x", "y", "z")),
        "ranking": Truth("ranking", grades, queries=np.arange(600) // 10),
    }
    return frame, truths.get(task, Truth("regression", 1000 + 20 * signal[:, None]))


def load(family, task):
    if family in WRAPPED:
        return Estimator(WRAPPED[family][TASKS[task] != "log"])
    for library in BUILT_IN[family].libraries:
        pytest.importorskip(library)
    return BUILT_IN[family].load()


@dataclass(frozen=True)
class Fitted:
    model: object
    task: str
    columns: list
    state: dict

    def matrix(self, frame=None):
        return assemble({"raw": table(self.task)[0].iloc[FRESH] if frame is None else frame}, self.columns)

    def predict(self, frame=None):
        return training.infer(self.model, self.state, self.matrix(frame), table(self.task)[1], TASKS[self.task])


def fit(family, task, frame=None, rows=FIT, truth=None, watched=False, **keywords):
    frames, truth = {"raw": table(task)[0] if frame is None else frame}, truth or table(task)[1]
    model, columns = load(family, task), describe_columns(frames, rows)
    watch = (assemble(frames, columns, FRESH), truth[FRESH]) if watched else None
    matrix = assemble(frames, columns, rows)
    state = training.train(model, SMALL_FITS.get(family, {}), matrix, truth[rows], TASKS[task], watch=watch, **keywords)
    return Fitted(model, task, columns, state)


usual = cache(fit)


def assert_valid(outputs, task):
    truth = table(task)[1]
    assert outputs.shape == (len(FRESH), len(truth.outputs))
    assert np.isfinite(outputs).all()
    if truth.task == "multiclass":
        np.testing.assert_allclose(outputs.sum(axis=1), 1)


def assert_beats_a_constant(outputs, task):
    truth = table(task)[1]
    assert_valid(outputs, task)
    if task == "ranking":
        assert np.corrcoef(outputs[:, 0], truth.labels[FRESH, 0])[0, 1] > 0.6
        return
    constant = np.tile(truth[FIT].dense.mean(axis=0), (len(FRESH), 1))
    ours, theirs = (row_losses(TASKS[task], truth[FRESH], values).mean() for values in (outputs, constant))
    assert ours < 0.8 * theirs


@every_family
@every_task
class TestEveryTask:
    def test_beats_a_constant(self, family, task):
        assert_beats_a_constant(usual(family, task).predict(), task)

    def test_fits_are_repeatable(self, family, task):
        np.testing.assert_array_equal(fit(family, task).predict(), usual(family, task).predict())

    def test_a_saved_model_predicts_the_same(self, family, task):
        fitted = usual(family, task)
        suffix, content = formats.encode(fitted.state)
        loaded = replace(fitted, model=load(family, task), state=formats.decode(suffix, content))
        np.testing.assert_array_equal(loaded.predict(), fitted.predict())
        assert (b'{"pickle":' in content) == (family in WRAPPED)

    def test_columns_may_come_in_another_order(self, family, task):
        reversed_columns = table(task)[0].iloc[FRESH, ::-1]
        np.testing.assert_array_equal(usual(family, task).predict(reversed_columns), usual(family, task).predict())

    def test_an_unseen_level_counts_as_missing(self, family, task):
        fitted, frame = usual(family, task), table(task)[0].iloc[FRESH]
        unseen = fitted.predict(frame.assign(kind="new"))
        assert_valid(unseen, task)
        np.testing.assert_array_equal(unseen, fitted.predict(frame.assign(kind=None)))

    def test_odd_column_names_change_nothing(self, family, task):
        frame = table(task)[0].set_axis(["size, cm", "age<30 [é]", '{"x": y}'], axis=1)
        np.testing.assert_array_equal(
            fit(family, task, frame).predict(frame.iloc[FRESH]), usual(family, task).predict()
        )

    def test_a_row_does_not_depend_on_its_batch(self, family, task):
        fitted = usual(family, task)
        np.testing.assert_allclose(fitted.predict(table(task)[0].iloc[FRESH[:1]]), fitted.predict()[:1], 1e-6, 1e-6)

    def test_six_rows_are_enough(self, family, task):
        assert_valid(fit(family, task, rows=FIT[:6]).predict(), task)

    def test_a_column_may_be_empty_in_the_fitting_rows(self, family, task):
        frame = table(task)[0].assign(number=np.nan, text=None)
        frame.loc[FRESH, ["number", "text"]] = 7.0, "late"
        assert_beats_a_constant(fit(family, task, frame).predict(frame.iloc[FRESH]), task)


@every_family
@pytest.mark.parametrize(
    ("task", "absent"), [("binary", [0]), ("multiclass", [1]), ("multiclass", [2]), ("multiclass", [0, 2])]
)
def test_a_class_missing_from_a_fold_keeps_its_column(family, task, absent):
    truth = table(task)[1]
    fitted = fit(family, task, rows=FIT[~np.isin(truth.codes[FIT], absent)], watched=load(family, task).staged({}))
    outputs = fitted.predict()
    assert_valid(outputs, task)
    chances = np.column_stack([1 - outputs, outputs]) if task == "binary" else outputs
    assert chances[:, absent].mean() < 0.1
    known = ~np.isin(truth.codes[FRESH], absent)
    assert (chances.argmax(axis=1) == truth.codes[FRESH])[known].mean() > 0.7


@every_family
@three_tasks
@pytest.mark.parametrize("columns", [["first"], ["kind"], []])
def test_columns_may_be_all_of_one_kind_or_none(family, task, columns):
    frame = table(task)[0][columns]
    assert_valid(fit(family, task, frame).predict(frame.iloc[FRESH]), task)


@every_family
def test_heavy_rows_outweigh_light_ones(family):
    truth = table("regression")[1]
    heavy = np.arange(600) % 2 == 0
    split = replace(truth, labels=truth.labels + 100 * heavy[:, None], weights=np.where(heavy, 19.0, 1.0))
    shift = (fit(family, "regression", truth=split).predict() - truth.labels[FRESH]).mean()
    assert shift == pytest.approx(95, abs=12)


@every_family
@three_tasks
def test_a_truncated_pilot_predicts_as_a_fit_of_those_rounds_does(family, task):
    if not load(family, task).staged({}):
        pytest.skip("It has no rounds.")
    pilot = fit(family, task, watched=True)
    assert pilot.state["curve"][9] < pilot.state["curve"][0]
    cut = replace(pilot, state=training.truncate(pilot.model, pilot.state, 10))
    np.testing.assert_allclose(cut.predict(), fit(family, task, rounds=10).predict(), rtol=1e-5)
    assert not np.allclose(cut.predict(), pilot.predict(), rtol=1e-5)


@pytest.mark.parametrize("family", BUILT_IN)
@pytest.mark.parametrize("settings", [{}, {"epochs": 3}])
def test_the_runner_knows_which_families_need_a_pilot(family, settings):
    assert BUILT_IN[family].staged(settings) == load(family, "binary").staged(settings)


@every_family
@three_tasks
def test_contributions_add_up_and_importance_has_a_value_per_column(family, task):
    fitted = usual(family, task)
    model, state, matrix = fitted.model, fitted.state["fits"][0][0]["model"], fitted.matrix()
    importance, contributions = model.importance(state), model.contributions(state, matrix)
    if importance is None and contributions is None:
        pytest.skip("It offers neither.")
    if importance is not None:
        assert importance.shape == (3,)
        assert importance.min() >= 0
        assert importance.argmax() == 0
    if contributions is not None:
        margins = model.predict(state, matrix, 1).reshape(len(matrix), -1)
        np.testing.assert_allclose(contributions.sum(axis=2), margins, atol=1e-4)


def test_trees_with_linear_leaves_offer_no_contributions():
    model, values = load("lightgbm", "regression"), np.arange(200.0)
    state = model.fit(fitting_of(values, values, settings={"linear_tree": True}, rounds=3))
    assert model.contributions(state, matrix_of(values)) is None


@every_family
def test_a_fit_from_a_parents_outputs_corrects_them(family):
    fitted, (frame, truth) = usual(family, "multiclass"), table("multiclass")
    if not fitted.model.takes_offset:
        pytest.skip("It takes no offset.")
    biased = softmax(np.tile([2.0, 0.0, -1.0], (600, 1)), axis=1)
    matrix = replace(fitted.matrix(frame), offset=biased)
    state = training.train(fitted.model, SMALL_FITS.get(family, {}), matrix[FIT], truth[FIT], "log")
    assert_beats_a_constant(training.infer(fitted.model, state, matrix[FRESH], truth, "log"), "multiclass")


@every_family
def test_a_misspelt_setting_is_refused(family):
    model = load(family, "binary")
    model.check(SMALL_FITS.get(family, {}))
    with pytest.raises(UserError, match="lerning_rat"):
        model.check({"lerning_rat": 0.1})


@pytest.mark.parametrize("family", BUILT_IN)
def test_the_tuning_space_holds_valid_settings(family):
    import optuna

    model, fitted = load(family, "binary"), usual(family, "binary")
    settings = SMALL_FITS.get(family, {}) | model.space(
        optuna.create_study(sampler=optuna.samplers.RandomSampler(0)).ask()
    )
    model.check(settings)
    state = training.train(model, settings, fitted.matrix(), table("binary")[1][FRESH], "log")
    assert_valid(replace(fitted, state=state).predict(), "binary")
