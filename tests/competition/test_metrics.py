from functools import partial

import numpy as np
import pytest
from sklearn import metrics as reference

from oofstack.competition.folds import Fold
from oofstack.competition.losses import from_margins, from_space, row_losses, to_margins, to_space
from oofstack.competition.metrics import BUILT_IN, find_metric
from oofstack.competition.scoring import paired_stderr, score_outputs
from oofstack.competition.truth import Truth


def case(shape, seed, weighted):
    """A truth and outputs. Scores are rounded, so that some of them tie."""
    random = np.random.default_rng(seed)
    weights = random.uniform(0.1, 3, 80) if weighted else None
    if shape == "multiclass":
        labels = random.integers(0, 4, (80, 1)).astype(float)
        return Truth("multiclass", labels, classes=tuple("abcd"), weights=weights), random.dirichlet(np.ones(4), 80)
    width = 3 if shape.endswith("s") else 1
    targets = tuple("xyz"[:width])
    if shape.startswith("number"):
        return Truth("regression", random.gamma(2, size=(80, width)), targets, (), weights), random.gamma(
            2, size=(80, width)
        )
    labels = random.integers(0, 2, (80, width)).astype(float)
    return Truth("binary", labels, targets, ("no", "yes"), weights), random.uniform(0.06, 0.94, (80, width)).round(1)


def gini(labels, scores, sample_weight):
    return 2 * reference.roc_auc_score(labels, scores, sample_weight=sample_weight) - 1


def normalised_entropy(labels, probabilities, sample_weight):
    rate = np.average(labels, weights=sample_weight)
    entropy = -rate * np.log(rate) - (1 - rate) * np.log(1 - rate)
    return reference.log_loss(labels, probabilities, sample_weight=sample_weight) / entropy


def calibration(labels, probabilities, sample_weight):
    return np.average(probabilities, weights=sample_weight) / np.average(labels, weights=sample_weight)


def smape(labels, values, sample_weight):
    return np.average(100 * abs(labels - values) / ((abs(labels) + abs(values)) / 2), weights=sample_weight)


REFERENCES = [
    ("auc", "flag flags multiclass", partial(reference.roc_auc_score, multi_class="ovr")),
    ("gini", "flag", gini),
    ("average_precision", "flag flags multiclass", reference.average_precision_score),
    ("logloss", "flag multiclass", reference.log_loss),
    ("brier", "flag multiclass", reference.brier_score_loss),
    ("normalised_entropy", "flag", normalised_entropy),
    ("calibration_ratio", "flag", calibration),
    ("accuracy", "flag multiclass", reference.accuracy_score),
    ("balanced_accuracy", "flag multiclass", reference.balanced_accuracy_score),
    ("precision", "flag", reference.precision_score),
    ("recall", "flag", reference.recall_score),
    ("f1", "flag", reference.f1_score),
    ("f1_macro", "flag flags multiclass", partial(reference.f1_score, average="macro")),
    ("f1_micro", "flag flags multiclass", partial(reference.f1_score, average="micro")),
    ("mcc", "flag multiclass", reference.matthews_corrcoef),
    ("qwk", "flag multiclass", partial(reference.cohen_kappa_score, weights="quadratic")),
    ("rmse", "number numbers", reference.root_mean_squared_error),
    ("rmsle", "number numbers", reference.root_mean_squared_log_error),
    ("mae", "number numbers", reference.mean_absolute_error),
    ("medae", "number numbers", reference.median_absolute_error),
    ("mape", "number numbers", reference.mean_absolute_percentage_error),
    ("smape", "number", smape),
    ("r2", "number numbers", reference.r2_score),
]
CASES = [(name, shape, function) for name, shapes, function in REFERENCES for shape in shapes.split()]


def test_every_metric_has_a_reference():
    assert {name for name, _, _ in REFERENCES} == set(BUILT_IN)


@pytest.mark.parametrize(("name", "shape", "function"), CASES, ids=[f"{name}-{shape}" for name, shape, _ in CASES])
def test_a_metric_matches_its_reference_with_and_without_weights(name, shape, function):
    for seed in range(4):
        truth, outputs = case(shape, seed, weighted=seed % 2)
        answers = find_metric(name).answers(truth, outputs)
        expected = function(truth.labels.squeeze(), answers.squeeze(), sample_weight=truth.weights)
        assert find_metric(name).score(truth, answers) == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize(("name", "shape"), [one[:2] for one in CASES])
def test_whole_weights_equal_repeated_rows_in_any_order(name, shape):
    truth, outputs = case(shape, 7, weighted=False)
    random, metric = np.random.default_rng(7), find_metric(name)
    for _ in range(4):
        counts = random.integers(0, 4, len(truth))
        rows = random.permutation(np.repeat(np.arange(len(truth)), counts))
        weighted = Truth(truth.task, truth.labels, truth.targets, truth.classes, counts.astype(float))
        assert metric.evaluate(weighted, outputs) == pytest.approx(metric.evaluate(truth[rows], outputs[rows]))


@pytest.mark.parametrize(("name", "shape"), [one[:2] for one in CASES])
def test_perfect_outputs_have_no_error_and_random_ones_have_some(name, shape):
    (truth, outputs), metric = case(shape, 0, weighted=True), find_metric(name)
    assert metric.error(metric.evaluate(truth, truth.dense)) == pytest.approx(0, abs=1e-12)
    assert metric.error(metric.evaluate(truth, outputs)) > 1e-3


@pytest.mark.parametrize("name", ["auc", "average_precision", "normalised_entropy", "calibration_ratio"])
def test_rows_of_one_class_cannot_be_scored(name):
    truth = Truth("binary", np.zeros((3, 1)), classes=("no", "yes"))
    assert np.isnan(find_metric(name).evaluate(truth, np.full((3, 1), 0.25)))


def test_a_float32_probability_of_one_is_clipped():
    truth = Truth("binary", np.zeros((1, 1)), classes=("no", "yes"))
    assert find_metric("logloss").evaluate(truth, np.ones((1, 1), np.float32)) == pytest.approx(15 * np.log(10))


def test_a_class_absent_from_the_rows_keeps_its_column():
    truth, outputs = case("multiclass", 0, weighted=False)
    rows = truth.codes != 1
    expected = reference.log_loss(truth.codes[rows], outputs[rows], labels=range(4))
    assert find_metric("logloss").evaluate(truth[rows], outputs[rows]) == pytest.approx(expected)


def test_map_at_k_credits_the_place_of_the_true_label():
    truth = Truth("multiclass", np.array([[0.0], [1], [2]]), classes=tuple("abc"), weights=np.array([1.0, 2, 1]))
    assert find_metric("map@2").evaluate(truth, np.tile([0.5, 0.3, 0.2], (3, 1))) == pytest.approx((1 + 2 / 2 + 0) / 4)


@pytest.mark.parametrize(("name", "k"), [("ndcg", None), ("ndcg@3", 3)])
@pytest.mark.parametrize("weighted", [False, True])
def test_ndcg_matches_scikit_learn_with_queries_interleaved(name, k, weighted):
    random = np.random.default_rng(0)
    relevance, scores = random.integers(0, 4, (9, 6)) * (np.arange(9) > 0)[:, None], random.normal(size=(9, 6))
    weights = random.uniform(1, 3, 9) if weighted else np.ones(9)
    truth = Truth(
        "ranking", relevance.T.reshape(-1, 1) * 1.0, weights=np.tile(weights, 6), queries=np.tile(range(9), 6)
    )
    expected = reference.ndcg_score(relevance, scores, k=k, sample_weight=weights)
    assert find_metric(name).evaluate(truth, scores.T.reshape(-1, 1)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("map", (1 + 2 / 3 + 3 / 4) / 3, 1 / 2),
        ("map@2", 1 / 2, 1 / 2),
        ("precision@3", 2 / 3, 1 / 3),
        ("recall@2", 1 / 3, 1),
    ],
)
def test_ranking_metrics_match_a_worked_example(name, first, second):
    truth = Truth("ranking", np.array([[1.0], [0], [2], [1], [0], [1]]), queries=np.array([5, 5, 5, 5, 2, 2]))
    assert find_metric(name, ranking=True).evaluate(truth, -np.arange(6.0)[:, None]) == pytest.approx(
        (first + second) / 2
    )


def test_a_constant_gains_nothing_from_a_file_sorted_by_relevance():
    truth = Truth("ranking", np.tile([1.0, 0, 0, 0], 300)[:, None], queries=np.arange(1200) // 4)
    assert find_metric("precision@1").evaluate(truth, np.zeros((1200, 1))) == pytest.approx(0.25, abs=0.08)


@pytest.mark.parametrize("shape", ["flags", "multiclass", "numbers"])
def test_margins_and_log_space_lead_back_to_the_outputs(shape):
    truth, outputs = case(shape, 0, weighted=False)
    np.testing.assert_allclose(from_margins(truth, to_margins(truth, outputs)), outputs)
    np.testing.assert_allclose(from_space("squared_log", to_space("squared_log", outputs)), outputs)


def test_row_losses_average_to_their_metrics():
    truth, outputs = case("numbers", 0, weighted=False)
    for loss, function in (
        ("squared", reference.mean_squared_error),
        ("squared_log", reference.mean_squared_log_error),
    ):
        assert row_losses(loss, truth, outputs).mean() == pytest.approx(function(truth.labels, outputs))


FOLDS = [Fold("early", 0, np.arange(20), np.arange(20, 50)), Fold("late", 0, np.arange(50), np.arange(50, 80))]


def test_errors_are_pooled_over_the_rows_that_folds_validate():
    truth, outputs = case("number", 0, weighted=False)
    outputs[:20] = np.nan
    score = score_outputs(find_metric("rmse"), truth, FOLDS, outputs[None])
    each = [reference.root_mean_squared_error(truth.labels[fold.valid], outputs[fold.valid]) for fold in FOLDS]
    assert score.score == pytest.approx(reference.root_mean_squared_error(truth.labels[20:], outputs[20:]))
    assert score.stderr == pytest.approx(abs(each[0] - each[1]) / 2)


def test_auc_is_averaged_over_folds_so_that_their_scales_do_not_count():
    truth, outputs = case("flag", 0, weighted=False)
    expected = np.mean([reference.roc_auc_score(truth.codes[fold.valid], outputs[fold.valid, 0]) for fold in FOLDS])
    outputs[50:] /= 100
    assert score_outputs(find_metric("auc"), truth, FOLDS, outputs[None]).score == pytest.approx(expected)


def test_the_paired_error_allows_for_shared_fitting_rows():
    assert paired_stderr(np.array([1.0, 3.0]), FOLDS) == pytest.approx(np.sqrt(2 * (1 / 2 + 60 / 70)))
    assert np.isnan(paired_stderr(np.array([1.0, np.nan]), FOLDS))
