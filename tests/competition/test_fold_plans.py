import numpy as np
import pandas as pd
import pytest
from contest_builders import Folder
from sklearn.model_selection import KFold, RepeatedStratifiedKFold, StratifiedKFold
from sklearn.neighbors import KNeighborsRegressor

from oofstack.competition import opening
from oofstack.competition.errors import UserError
from oofstack.competition.folds import Scheme


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


def table(rows=120, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "id": range(rows),
            "x": random.normal(size=rows),
            "shop": random.integers(0, 15, rows),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 40, rows), unit="D"),
            "target": random.choice(["c", "a", "b"], rows, p=[0.5, 0.3, 0.2]),
        }
    )


def splits(folds):
    return [(fold.fit.tolist(), fold.valid.tolist()) for fold in folds]


@pytest.mark.parametrize("seed", range(6))
def test_plain_and_stratified_folds_are_scikit_learns(folder, seed):
    rows, count = table(61 + seed, seed), 2 + seed
    for scheme, splitter in (("plain", KFold), (None, StratifiedKFold)):
        plan = folder.open({"train": rows}, scheme=scheme, folds=count, seed=seed).plan
        expected = splitter(count, shuffle=True, random_state=seed).split(rows, rows["target"])
        assert splits(plan.folds) == [(fit.tolist(), valid.tolist()) for fit, valid in expected]


def test_repeats_leave_the_first_as_it_was(folder):
    rows = table()
    once, twice = (folder.open({"train": rows}, repeats=count).plan for count in (1, 2))
    assert splits(twice.folds[:5]) == splits(once.folds)
    assert [fold.name for fold in twice.folds[4:6]] == ["fold 4", "repeat 1 fold 0"]
    expected = RepeatedStratifiedKFold(n_repeats=2, random_state=0).split(rows, rows["target"])
    assert [fold.valid.tolist() for fold in twice.folds] == [valid.tolist() for _, valid in expected]


def test_stored_folds_outlast_an_upgrade_that_would_draw_others(folder, tmp_path, monkeypatch):
    key, new = folder.write(train=table()).open().plan.key, type(folder)(tmp_path / "new").write(train=table())
    state = np.random.RandomState
    monkeypatch.setattr(np.random, "RandomState", lambda seed: state(seed + 1))
    monkeypatch.setattr(opening, "own_source", lambda layer: "a later release")
    folder.store.keep_only([], [])
    assert folder.open(drop="x").plan.key == key
    assert new.open().plan.key != key


def test_six_rows_and_a_class_of_one_row_work(folder):
    contest = folder.write(train={"x": range(6), "target": list("aaabbc")}).open()
    assert contest.truth.classes == ("a", "b", "c")
    assert sorted(row for fold in contest.plan.folds for row in fold.valid) == list(range(6))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("settings", [{"group": "shop"}, {"group": "shop", "scheme": "group", "repeats": 2}])
def test_groups_stay_whole_at_every_level(folder, seed, settings):
    rows = table(seed=seed)
    contest = folder.open({"train": rows}, seed=seed, **settings)
    plan, shops = contest.plan, rows["shop"].to_numpy()
    assert contest.kinds["shop"] == "id"
    assert plan.mask.all()
    for fold in [*plan.folds, *plan.second_level()]:
        assert not set(shops[fold.fit]) & set(shops[fold.valid])
        assert len(fold.fit) + len(fold.valid) == len(rows)
        for fit, valid in plan.scheme.split(fold.fit, 3, seed):
            assert not set(shops[fold.fit[fit]]) & set(shops[fold.fit[valid]])


def test_stratified_groups_spread_a_rare_class(folder):
    rows = table(200).assign(shop=np.arange(200) // 4, target=np.arange(200) < 20)
    assert [rows["target"][fold.valid].sum() for fold in folder.open({"train": rows}, group="shop").plan.folds] == [
        4
    ] * 5


def test_group_folds_report_chance_on_noise_that_is_constant_within_groups(folder):
    random = np.random.default_rng(0)
    shops = np.arange(600) // 6
    rows = pd.DataFrame({"shop": shops, "x": random.normal(size=100)[shops], "target": random.normal(size=100)[shops]})

    def error(**settings):
        folds = folder.open({"train": rows}, **settings).plan.folds
        models = [KNeighborsRegressor(1).fit(rows[["x"]].iloc[fold.fit], rows["target"][fold.fit]) for fold in folds]
        guesses = [model.predict(rows[["x"]].iloc[fold.valid]) for model, fold in zip(models, folds, strict=True)]
        return np.mean((np.concatenate(guesses) - rows["target"][np.concatenate([fold.valid for fold in folds])]) ** 2)

    assert error() < 0.1 < rows["target"].var() < error(group="shop")


def test_binned_folds_share_out_the_largest_targets(folder):
    rows = table(100).assign(target=np.arange(100) ** 3 / 2)
    assert [(fold.valid >= 90).sum() for fold in folder.open({"train": rows}, scheme="binned").plan.folds] == [2] * 5


@pytest.mark.parametrize(("gap", "days"), [(None, 0), (3, 3), ("2", 2), ("48h", 2), ("1d", 1)])
def test_time_runs_forward_with_a_gap_and_early_rows_are_masked(folder, gap, days):
    rows = table(300)
    plan = folder.open({"train": rows}, time="day", gap=gap).plan
    assert len(plan.folds) == 5
    for fold in plan.folds:
        assert rows["day"][fold.valid].min() - rows["day"][fold.fit].max() == pd.Timedelta(days=days + 1)
    assert plan.mask[0].tolist() == (rows["day"] >= rows["day"][plan.folds[0].valid].min()).tolist()
    assert plan.needs_refit
    assert all(plan.mask[0, fold.fit].all() for fold in plan.second_level())


def test_a_holdout_is_one_fold_that_follows_the_scheme(folder):
    rows = table(200)
    (plain,), (grouped,), (timed,) = (
        folder.open({"train": rows}, holdout=0.2, **more).plan.folds
        for more in ({}, {"group": "shop"}, {"time": "day"})
    )
    assert (rows["target"][plain.valid].value_counts() - rows["target"].value_counts() * 0.2).abs().max() <= 1
    assert rows["shop"][grouped.valid].nunique() == 3
    assert not set(rows["shop"][grouped.valid]) & set(rows["shop"][grouped.fit])
    assert rows["day"][timed.fit].max() < rows["day"][timed.valid].min()
    inner = folder.open({"train": rows}, holdout=0.2).plan.second_level()
    assert sorted(row for fold in inner for row in fold.valid) == plain.valid.tolist()


def test_the_users_own_folds_come_from_a_column_or_a_file(folder):
    parts = [2, 1, -1, 1, 2, 0]
    contest = folder.write(train=table(6).assign(part=parts)).open(fold_column="part")
    expected = [([0, 1, 2, 3, 4], [5]), ([0, 2, 4, 5], [1, 3]), ([1, 2, 3, 5], [0, 4])]
    assert splits(contest.plan.folds) == expected
    assert "part" not in contest.kinds
    folder.write(train=table(6), mine={"id": range(5, -1, -1), "kfold": parts[::-1]})
    assert splits(folder.open(fold_file="mine.csv").plan.folds) == expected
    with pytest.raises(UserError, match="no fold for the id '1'"):
        folder.write(mine={"id": [0], "kfold": [0]}).open(fold_file="mine.csv")


def test_ranking_folds_keep_queries_whole(folder):
    contest = folder.open({"train": table().assign(target=np.arange(120) % 3)}, query="shop", metric="map@3")
    assert (contest.truth.task, contest.metric.takes) == ("ranking", "score")
    queries = contest.truth.queries
    assert all(not set(queries[fold.fit]) & set(queries[fold.valid]) for fold in contest.plan.folds)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"group": "shop", "folds": 16}, "15 groups in 'shop', too few for 16 folds"),
        ({"folds": 121}, "120 rows, too few"),
        ({"scheme": "time"}, "needs --time"),
        ({"scheme": "plain", "group": "shop"}, "would split groups"),
        ({"time": "day", "repeats": 2}, "`repeats` must be 1"),
        ({"time": "day", "gap": "soon"}, "`gap` cannot be"),
        ({"time": "day", "gap": 99}, "No rows come early enough"),
        ({"gap": 1}, "no `time`"),
    ],
)
def test_impossible_folds_are_refused(folder, settings, message):
    with pytest.raises(UserError, match=message):
        folder.open({"train": table()}, **settings)


def parted(folder, rows, in_test):
    return folder.open({"train": rows[~in_test], "test": rows[in_test].drop(columns="target")}).settings


def test_later_test_rows_call_for_time_folds(folder):
    rows = table(300)
    assert parted(folder, rows, rows["day"] > "2024-01-30").time == "day"
    rows = rows.assign(week=rows.pop("day").dt.day_of_year)
    assert parted(folder, rows, rows["week"] > 30).time == "week"


def test_unshared_keys_call_for_group_folds(folder):
    rows = table(300)
    settings = parted(folder, rows, rows["shop"] % 4 == 1)
    assert (settings.scheme, settings.group) == ("stratified_group", "shop")


def test_row_counters_and_columns_of_few_values_call_for_nothing(folder):
    rows = table(300).assign(time_index=range(300), year=np.arange(300) // 30, serial=np.arange(300) * 10)
    assert parted(folder, rows, rows["year"] == 9).scheme == "stratified"


@pytest.mark.parametrize("seed", range(15))
def test_a_random_test_sample_calls_for_nothing(folder, seed):
    size = 24 + 6 * seed
    rows = table(size, seed).assign(pair=np.random.default_rng(seed).permutation(size) // 2)
    assert parted(folder, rows, rows["id"] >= size - 1 - seed).scheme == "stratified"


@pytest.mark.parametrize("seed", range(10))
def test_inner_splits_run_forward_and_never_have_an_empty_side(seed):
    random = np.random.default_rng(seed)
    times, rows = random.integers(0, 3 + 3 * seed, 60), np.sort(random.choice(60, 40, replace=False))
    inner = Scheme(times=times, gap=seed % 2).split(rows, 4, seed)
    assert inner
    assert all(times[rows[fit]].max() + seed % 2 < times[rows[valid]].min() for fit, valid in inner)
