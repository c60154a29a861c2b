import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from oofstack.analysis.comparison import compare, holm, verdict
from oofstack.competition.folds import Fold, FoldPlan, Scheme
from oofstack.competition.metrics import find_metric
from oofstack.competition.truth import Truth

MAE = find_metric("mae")


def plan_of(parts, scheme=Scheme(), repeats=1):  # noqa: B008
    folds = [
        Fold(f"{repeat} {part}", repeat, np.flatnonzero(parts != part), np.flatnonzero(parts == part))
        for repeat in range(repeats)
        for part in np.unique(parts[parts >= 0])
    ]
    return FoldPlan(len(parts), tuple(folds), scheme)


def by_row_gains(gains, plan):
    """Under MAE, a comparison in which each row (repeat, row) gains just this much."""
    gains = np.atleast_2d(gains)[:, :, None]
    return compare(MAE, Truth("regression", np.zeros((plan.rows, 1))), plan, 100 - gains, np.full(gains.shape, 100.0))


def test_a_gain_is_positive_for_the_better_answers_whichever_way_the_metric_points():
    random, parts = np.random.default_rng(0), np.arange(500) % 5
    labels = random.integers(0, 2, 500)
    good, bad = (1 / (1 + np.exp(random.normal(size=500) - size * (labels - 0.5))) for size in (2, 0.3))
    truth, plan = Truth("binary", labels[:, None].astype(float), classes=("0", "1")), plan_of(parts)
    auc, logloss = (
        compare(find_metric(name), truth, plan, good[None, :, None], bad[None, :, None]) for name in ("auc", "logloss")
    )
    folds = [parts == part for part in range(5)]
    expected = np.mean([roc_auc_score(labels[at], good[at]) - roc_auc_score(labels[at], bad[at]) for at in folds])
    assert auc.gain == pytest.approx(expected)
    assert logloss.interval[0] > 0


def test_where_folds_differ_by_more_than_their_rows_explain_the_interval_is_nadeau_and_bengios():
    parts, per_fold = np.arange(500) % 5, np.array([1.0, 3.0, 2.0, 5.0, 4.0])
    found = by_row_gains(per_fold[parts], plan_of(parts))
    stderr = np.sqrt(per_fold.var(ddof=1) * (1 / 5 + 1 / 4))
    assert found.interval == pytest.approx(stats.t.interval(0.95, 4, 3.0, stderr))


def test_folds_that_agree_by_luck_do_not_narrow_the_interval():
    parts, gains = np.arange(5000) % 5, np.random.default_rng(0).normal(size=(1000, 5))
    found = by_row_gains((gains - gains.mean(axis=0) + 0.01).ravel(), plan_of(parts))
    assert found.stderr == pytest.approx(np.sqrt(1 / 1000 * (1 / 5 + 1 / 4)), rel=0.3)
    assert verdict(found.gain, found.p_value) == "unclear"


@pytest.mark.parametrize("kind", ["groups", "times"])
def test_rows_that_err_together_count_as_one(kind):
    units = np.arange(4000) // 100
    gains, parts = np.random.default_rng(0).normal(size=40)[units], np.where(units < 20, -1, 0)
    together = by_row_gains(gains, plan_of(parts, Scheme(**{kind: units})))
    assert together.stderr == pytest.approx(stats.sem(gains[2000::100]) * np.sqrt(2), rel=0.01)
    assert by_row_gains(gains, plan_of(parts)).stderr < together.stderr / 4


def test_the_same_folds_again_are_no_fresh_evidence_but_show_the_seeds_noise():
    gains, parts = np.random.default_rng(0).normal(size=500), np.where(np.arange(500) < 400, -1, 0)
    once, thrice = by_row_gains(gains, plan_of(parts)), plan_of(parts, repeats=3)
    assert by_row_gains(np.tile(gains, (3, 1)), thrice).stderr == pytest.approx(once.stderr)
    assert by_row_gains(gains + np.array([[-1], [0], [1]]), thrice).stderr > stats.sem([-1, 0, 1])


def test_folds_with_one_class_are_passed_over():
    random, labels = np.random.default_rng(0), (np.arange(200) % 5 < 3) & (np.arange(200) < 60)
    truth = Truth("binary", labels[:, None].astype(float), classes=("0", "1"))
    found = compare(
        find_metric("auc"), truth, plan_of(np.arange(200) % 5), truth.labels[None], random.random((1, 200, 1))
    )
    assert verdict(found.gain, found.p_value) == "helps"


def test_holm_on_a_worked_example():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert [verdict(1, 0.03), verdict(-1, 0.03), verdict(1, 0.06)] == ["helps", "hurts", "unclear"]
