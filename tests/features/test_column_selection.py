import numpy as np
import pandas as pd
import pytest
from block_bench import Bench
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import mutual_info_score, roc_auc_score

from oofstack.competition.errors import UserError
from oofstack.competition.folds import Scheme
from oofstack.competition.truth import Truth
from oofstack.features.dependence import mutual_information
from oofstack.features.selection import METHODS, select_columns
from oofstack.models.probe import probe

ROWS = 800
BY_LABELS = [method for method in METHODS if method != "duplicates"]


def select(frame, truth, **options):
    return select_columns(frame, truth, Scheme().split(np.arange(len(frame)), 5, 0), 0, probe=probe, **options)


def planted(task):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(ROWS, 12))).add_prefix("noise ")
    frame["many levels"] = pd.Categorical(random.integers(300, size=ROWS).astype(str))
    frame["number"], frame["level"] = random.normal(size=ROWS), pd.Categorical(random.choice(list("abc"), ROWS))
    signal = frame["number"] + 2 * (frame["level"] == "b") + random.normal(size=ROWS) / 2
    frame = frame.assign(empty=np.nan, constant=1, number=frame["number"].mask(random.random(ROWS) < 0.05))
    classes = {"binary": ("no", "yes"), "multiclass": ("a", "b", "c")}.get(task, ())
    labels = pd.qcut(signal, len(classes), labels=False) if classes else signal
    return frame, Truth(task, labels.to_numpy(float)[:, None], classes=classes)


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize("method", BY_LABELS)
def test_planted_columns_come_first(method, task):
    assert set(select(*planted(task), method=method, keep=2)) == {"number", "level"}


@pytest.mark.parametrize("method", ["l1", "shuffled"])
def test_methods_that_find_their_own_cut_drop_most_noise(method):
    kept = select(*planted("regression"), method=method)
    assert {"number", "level"} <= set(kept)
    assert len(kept) < 9


def test_keep_is_a_count_or_a_share():
    frame, truth = planted("binary")
    sizes = [len(select(frame.iloc[:, :10], truth, method="correlation", keep=keep)) for keep in (3, 0.2, None, 99)]
    assert sizes == [3, 2, 5, 10]


def test_near_duplicates_and_constants_go():
    frame, truth = planted("binary")
    frame = frame[["noise 0", "noise 1", "level", "many levels", "constant", "empty"]].assign(
        mirrored=-np.exp(frame["noise 0"]),
        blurred=frame["noise 1"] + frame["noise 2"] / 100,
        related=frame["noise 1"] + frame["noise 2"],
        renamed=frame["level"].cat.rename_categories(list("zyx")),
    )
    assert select(frame, truth, method="duplicates") == ["noise 0", "noise 1", "level", "many levels", "related"]


def test_mutual_information_equals_scikit_learn():
    first, second = np.random.default_rng(0).integers(5, size=(2, 100))
    assert mutual_information(first, first // 2 + second) == pytest.approx(
        mutual_info_score(first, first // 2 + second)
    )


@pytest.mark.parametrize(
    ("options", "message"), [({"method": "gian"}, "'gain'"), ({"method": "gain", "keep": 0}, "keep")]
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(UserError, match=message):
        select(*planted("binary"), **options)


@pytest.mark.slow
def test_selection_within_folds_reports_chance_on_noise_and_selection_on_all_rows_does_not(tmp_path):
    honest, leaky = [], []
    for seed in range(16):
        random = np.random.default_rng(seed)
        train = pd.DataFrame(random.normal(size=(150, 150))).add_prefix("x")
        labels = random.integers(2, size=150)
        frames, entries = (
            {"train": train.assign(id=range(150), y=labels)},
            {"selected": {"method": "correlation", "keep": 10}},
        )
        bench = Bench.open(tmp_path / str(seed), frames, entries, target="y")
        plan = bench.contest.plan
        for fold in plan.folds:
            for scores, chosen_in in ((honest, fold), (leaky, plan.refit)):
                values = bench.values("selected", chosen_in, "train").to_numpy()
                model = LogisticRegression().fit(values[fold.fit], labels[fold.fit])
                scores.append(roc_auc_score(labels[fold.valid], model.decision_function(values[fold.valid])))
    assert 0.42 < np.mean(honest) < 0.58
    assert np.mean(leaky) > 0.68
