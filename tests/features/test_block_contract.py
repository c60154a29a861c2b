"""What every built-in block owes its users. A newly registered one is picked up by itself."""

import pickle
from copy import deepcopy
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from block_bench import Bench, table, target

from oofstack.competition.errors import UserError
from oofstack.features import fitting
from oofstack.features.block import Block
from oofstack.features.frames import as_frame, given
from oofstack.features.registry import built_in_blocks

BLOCKS = built_in_blocks()
LEARNERS = [name for name, block in BLOCKS.items() if block.learns]
TABLE_BLOCKS = [name for name, block in BLOCKS.items() if block.scope == "table"]
SEE_LABELS = [name for name, block in BLOCKS.items() if block.supervised or block.planner]
NEED_TIME = {"lags", "rolling", "earlier_targets"}
PARAMETERS = {
    "joined": {"table": "cities"},
    "aggregates": {"table": "visits"},
    "lags": {"by": "city"},
    "rolling": {"by": "city", "windows": [3, "30D"]},
    "earlier_targets": {"by": "city"},
    "autoencoder": {"steps": 5},
    "found": {"features": [["/", "size, cm", "rooms"], ["target", "city"], ["mean", "age<30", "city"]]},
    "selected": {"method": "correlation", "needs": ["target"]},
}
ROWS = 160


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    """A competition with every kind of column, gaps, odd names, and levels that only the test rows have."""

    @cache
    def build(task="binary", timed=False):
        rows = table(ROWS + 40, seed=0)
        rows.loc[ROWS + 30 :, ["city", "x y", "cabin", "review"]] = ["Unseen", "new", "Z/1/Q", "never seen words"]
        rows.loc[ROWS + 39, rows.columns.drop(["id", "when"])] = None
        if task == "ranking":
            rows["search"] = rows["id"] // 8
        labels, settings = target(rows[:ROWS], task)
        original = table(60, seed=1).drop(columns=["x_y", "when", "born"])
        original = original.join(target(original, task)[0]).assign(search=100 + original["id"] // 8)
        folder = tmp_path_factory.mktemp("contract")
        original.to_csv(folder / "original.csv", index=False)
        frames = {
            "train": rows[:ROWS].join(labels),
            "test": rows[ROWS:],
            "cities": pd.DataFrame({"city": ["Oslo", "Rome"], "people": [0.7, 2.8], "coast": ["yes", "no"]}),
            "visits": pd.DataFrame({"id": np.arange(300) % 190, "paid": np.arange(300.0), "desk": list("abc") * 100}),
        }
        settings |= (
            {"time": "when", "scheme": "time"} if timed else {"scheme": "group" if task == "ranking" else "plain"}
        )
        settings |= {"original": str(folder / "original.csv"), "original_use": "statistics"}
        return Bench.open(folder, frames, PARAMETERS, columns={"review": "text", "cabin": "category"}, **settings)

    return lambda name, task="binary", timed=False: build(task, timed or name in NEED_TIME)


def moved_by_validation_labels(bench, name):
    fold = bench.contest.plan.folds[-1]
    labels = bench.contest.truth.labels.copy()
    labels[fold.valid] = 1 - labels[fold.valid]
    other = bench.with_contest(truth=replace(bench.contest.truth, labels=labels))
    return not all(bench.values(name, fold, rows).equals(other.values(name, fold, rows)) for rows in ("train", "test"))


@pytest.mark.parametrize("name", BLOCKS)
def test_validation_labels_change_none_of_the_folds_features(bench, name):
    assert not moved_by_validation_labels(bench(name), name)


def test_encoding_made_once_from_all_labels_fails_that_check(bench):
    class Leaky(Bench):
        def values(self, name, fold, rows):
            return super().values(name, self.contest.plan.refit, rows)

    assert moved_by_validation_labels(Leaky(**vars(bench("target"))), "target")


def test_block_that_smuggles_in_the_labels_fails_that_check(bench):
    class Smuggling(Bench):
        def values(self, name, fold, rows):
            labels = pd.Series(self.contest.truth.labels[:, 0], self.contest.train_ids)
            leaky = Block(name, lambda rows: {"label": rows["id"].astype(str).map(labels)})
            return Bench(self.contest, self.store, {}, {name: leaky}).values(name, fold, rows)

    assert moved_by_validation_labels(Smuggling(**vars(bench("raw"))), "leaky")


@pytest.mark.parametrize("name", [name for name in SEE_LABELS if BLOCKS[name].planner is None])
def test_a_fitting_rows_own_label_does_not_reach_its_features(bench, name):
    first = bench(name)
    fold = first.contest.plan.folds[-1]
    labels, row = first.contest.truth.labels.copy(), fold.fit[len(fold.fit) // 2]
    labels[row] = 1 - labels[row]
    before = first.values(name, fold, "train")
    after = first.with_contest(truth=replace(first.contest.truth, labels=labels)).values(name, fold, "train")
    assert not before.equals(after)
    pd.testing.assert_series_equal(before.iloc[row], after.iloc[row], atol=1e-6)


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("name", [name for name in LEARNERS if hasattr(BLOCKS[name].maker, "cross_fit")])
def test_own_cross_fit_equals_the_frameworks_loop(bench, name, timed):
    bench = bench(name, "multiclass", timed)
    block, rows, truth = bench.graph.registry[name], bench.given(name), bench.contest.truth
    splits = bench.contest.plan.scheme.split(np.arange(ROWS), 4, seed=0)
    fresh = block.maker(**PARAMETERS["found"] if "features" in block.parameter_names else block.params)
    own = deepcopy(fresh).cross_fit(rows, truth, splits)
    assert own.shape[1]
    looped = fitting.cross_fit(block, fresh, rows, truth, splits)
    validated = np.concatenate([valid for _, valid in splits])
    pd.testing.assert_frame_equal(own.iloc[validated], looped.iloc[validated], check_dtype=False, atol=1e-5)


def assert_same_values(found, expected):
    found, expected = (frame.reset_index(drop=True).astype(object) for frame in (found, expected))
    pd.testing.assert_frame_equal(found, expected, check_exact=True)


@pytest.mark.parametrize("name", BLOCKS)
def test_a_row_comes_out_the_same_to_the_bit_whatever_rows_come_with_it(bench, name):
    bench = bench(name)
    fold = bench.contest.plan.folds[-1]
    whole, rows = bench.values(name, fold, "test"), bench.store.get(bench.contest.test)
    assert whole.shape[1] or name == "search"
    assert len(whole) == len(rows)
    assert list(whole.dtypes.map(str).items()) == list(bench.values(name, fold, "train").dtypes.map(str).items())
    for positions in ([3], [39], [35, 20, 7, 1]):
        assert_same_values(bench.values(name, fold, rows.iloc[positions].reset_index(drop=True)), whole.iloc[positions])


@pytest.mark.parametrize("name", TABLE_BLOCKS)
def test_later_rows_change_no_earlier_ones_under_time_folds(bench, name):
    bench = bench(name, timed=True)
    rows, fold = bench.store.get(bench.contest.train), bench.contest.plan.folds[0]
    earlier = np.flatnonzero(rows["when"] <= rows["when"].median())[::-1]
    cut = bench.with_contest(train=bench.store.put(rows.iloc[earlier].reset_index(drop=True)), test=None)
    pd.testing.assert_frame_equal(
        cut.values(name, fold, "train"), bench.values(name, fold, "train").iloc[earlier].reset_index(drop=True)
    )


def test_counts_that_are_not_told_of_time_look_forward_and_are_refused(bench):
    bench = bench("counts", timed=True)
    with pytest.raises(UserError, match="looks forward in time"):
        bench.values("counts(time=None)", bench.contest.plan.folds[0], "train")


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression", "ordinal", "ranking", "several"])
@pytest.mark.parametrize("name", [*SEE_LABELS, "original_statistics"])
def test_every_task_gives_finite_numbers_or_gaps(bench, name, task):
    bench = bench(name, task)
    fold = bench.contest.plan.folds[-1]
    train, test = (bench.values(name, fold, rows) for rows in ("train", "test"))
    assert list(train) == list(test)
    assert test.notna().any().all()
    assert not np.isinf(pd.concat([train, test]).select_dtypes("number").to_numpy(dtype=float)).any()


def apply_directly(bench, name, rows):
    block = bench.graph.registry[name]
    original = {"original": rows, "original_truth": bench.contest.truth[: len(rows)]}
    keywords = {name: value for name, value in original.items() if name in block.parameter_names}
    if not block.learns:
        return as_frame(block, block.maker(rows, **keywords), rows)
    fitted = block.maker(**({"steps": 5} if name == "autoencoder" else {}))
    fitted.fit(rows, bench.contest.truth[: len(rows)] if block.supervised else None)
    return as_frame(block, pickle.loads(pickle.dumps(fitted)).transform(rows), rows)


SELF_SUFFICIENT = [name for name in BLOCKS if name not in NEED_TIME and "table" not in BLOCKS[name].parameter_names]


@pytest.mark.parametrize("name", SELF_SUFFICIENT)
def test_no_columns_give_no_columns(bench, name):
    assert apply_directly(bench(name), name, pd.DataFrame(index=range(20))).shape == (20, 0)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("count", [2, 30])
@pytest.mark.parametrize("name", SELF_SUFFICIENT)
def test_empty_constant_and_infinite_columns_are_survived(bench, name, count):
    rows = pd.DataFrame(
        {
            "empty": np.nan,
            "constant": 3,
            "infinite": np.resize([np.inf, 1.0, 0.0], count),
            "no level": pd.Categorical([None] * count, categories=["a"]),
            "one level": pd.Categorical(["a"] * count),
            "no text": pd.Series([None] * count, dtype=object),
            "no date": pd.Series(pd.NaT, range(count), dtype="datetime64[us]"),
        }
    )
    rows = given(replace(BLOCKS[name], needs=()), rows, {}, {"no text": "text"})
    assert len(apply_directly(bench(name), name, rows)) == count


@pytest.mark.parametrize("name", [name for name in SELF_SUFFICIENT if not BLOCKS[name].planner])
def test_defaults_stay_bounded_on_a_wide_table(bench, name):
    random = np.random.default_rng(0)
    numbers = {f"number {index}": random.integers(9, size=12) for index in range(100)}
    categories = {f"category {index}": pd.Categorical(random.choice(list("ab"), 12)) for index in range(100)}
    dates = {f"date {index}": pd.to_datetime(random.integers(9, size=12), unit="D") for index in range(30)}
    rows = given(replace(BLOCKS[name], needs=()), pd.DataFrame(numbers | categories | dates), {}, {})
    assert apply_directly(bench(name), name, rows).shape[1] <= 230
