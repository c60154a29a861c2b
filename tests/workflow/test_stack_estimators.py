import pickle

import pytest
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from oofstack import StackClassifier, StackRegressor, block
from oofstack.demo import make_loans


@pytest.mark.slow
@parametrize_with_checks([kind(models=["linear"], folds=2) for kind in (StackClassifier, StackRegressor)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_a_pickled_estimator_takes_categories_and_dates_and_ignores_the_processes_blocks():
    block(lambda rows: {"wrong": rows["no such column"]}, name="elsewhere")
    loans = make_loans(900).drop(columns="id")
    labels = loans.pop("default").map({0: "paid", 1: "unpaid"})
    fitted = StackClassifier(metric="auc", models=["linear", "lightgbm"], folds=3).fit(loans[:600], labels[:600])
    loaded = pickle.loads(pickle.dumps(fitted))
    assert roc_auc_score(labels[600:], loaded.predict_proba(loans[600:])[:, 1]) > 0.7
    assert set(loaded.predict(loans[600:])) == {"paid", "unpaid"}
