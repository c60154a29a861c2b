"""Each built-in block's values, against pandas, scikit-learn, brute force or a worked example."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from block_bench import table
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

from oofstack.competition.errors import UserError
from oofstack.competition.truth import Truth
from oofstack.features.registry import built_in_block

close = partial(np.testing.assert_allclose, rtol=1e-6, atol=1e-7)
NAN = np.nan


def make(name, rows, new=None, truth=None, **params):
    block = built_in_block(name)
    rows = pd.DataFrame(rows)
    if block.learns:
        return block.maker(**params).fit(rows, truth).transform(rows if new is None else pd.DataFrame(new))
    return block.maker(rows, **params)


def numbers(labels):
    return Truth("regression", np.asarray(labels, dtype=float)[:, None])


def spelt(column):
    return [None if pd.isna(value) else value for value in column]


@pytest.fixture(scope="module")
def rows():
    return (
        table(120, seed=3)
        .astype({"city": "category", "x y": "category"})
        .sample(frac=1, random_state=0, ignore_index=True)
    )


@pytest.fixture(scope="module")
def cloud():
    random = np.random.default_rng(0)
    return pd.DataFrame(random.uniform(size=(300, 4)) @ random.normal(size=(4, 4)), columns=list("abcd"))


def test_cleaned_drops_constant_repeated_and_mostly_empty_columns():
    given = {
        "a": [1, 2, 3, 4],
        "constant": [7] * 4,
        "copy": [1.0, 2.0, 3.0, 4.0],
        "sparse": [1, NAN, NAN, NAN],
        "c": pd.Categorical(list("xyxz")),
        "renamed": pd.Categorical(list("qpqr")),
    }
    assert list(make("cleaned", given, max_missing=0.7)) == ["a", "c"]


def test_missing_flags_the_columns_that_had_gaps_and_counts_all():
    made = make("missing", {"a": [1, NAN], "b": [1, 2]}, {"a": [NAN, 1], "b": [NAN, 1]})
    assert made.to_dict("list") == {"a is missing": [1, 0], "missing values": [2, 0]}


@pytest.mark.parametrize(("strategy", "fill"), [("median", 2), ("mean", 4), ("constant", -1)])
def test_imputed_fills_from_the_training_rows(strategy, fill):
    made = make("imputed", {"a": [1, 2, 9, NAN]}, {"a": [NAN, 50]}, strategy=strategy, value=-1)
    assert made["a, filled"].tolist() == [fill, 50]


def test_interpolated_follows_the_line_within_each_key():
    given = {"k": list("aaaabb"), "t": [4, 0, 1, 9, 0, 1], "v": [8, 0, NAN, NAN, NAN, 5]}
    assert make("interpolated", given, by="k", along="t")["v, interpolated"].tolist() == [8, 0, 2, 8, 5, 5]
    close(make("interpolated", given, by="k", time="t")["v, interpolated"], [8, 0, 0, 8, NAN, 5])


@pytest.mark.parametrize("seed", range(5))
def test_interpolated_equals_numpys_line_through_each_keys_known_rows(seed):
    random = np.random.default_rng(seed)
    given = pd.DataFrame({"k": random.integers(0, 12, 60), "t": random.random(60), "v": random.normal(size=60)})
    given = given.mask(random.random(given.shape) < [0, 0.1, 0.5])
    expected = given["v"].to_numpy(copy=True)
    for row, (key, place, _) in given[given["v"].isna() & given["t"].notna()].iterrows():
        if len(known := given[given["k"] == key].dropna().sort_values("t")):
            expected[row] = np.interp(place, known["t"], known["v"])
    close(make("interpolated", given, by="k", along="t")["v, interpolated"], expected)


def test_clipped_holds_to_the_training_quantiles():
    close(make("clipped", {"a": range(101)}, {"a": [-5, 50, 500, NAN]}, low=0.1)["a, clipped"], [10, 50, 99, NAN])


def test_one_hot_flags_the_commonest_levels():
    made = make("one_hot", {"c": pd.Categorical(list("aaabbc"))}, {"c": pd.Categorical(["b", "z", None, "a"])})
    assert made.to_dict("list") == {"c is a": [0, 0, 0, 1], "c is b": [1, 0, 0, 0]}


def test_counts_equal_group_sizes(rows):
    made = make("counts", rows, id_column="id")
    assert list(made) == ["count of city", "count of x y"]
    close(made["count of city"], rows.groupby("city", dropna=False, observed=True)["id"].transform("size"))
    close(
        make("counts", rows, keys=[["x y", "rooms"]]).iloc[:, 0],
        rows.groupby(["x y", "rooms"], observed=True)["id"].transform("size"),
    )
    assert list(make("counts", rows[["rooms"]], id_column="id")) == ["count of rooms"]


def past(rows, row, key):
    return rows[(rows["when"] < row["when"]) & (rows[key] == row[key])]


def test_counts_in_time_are_shares_of_earlier_rows(rows):
    expected = [len(past(rows, row, "x y")) / max((rows["when"] < row["when"]).sum(), 1) for _, row in rows.iterrows()]
    close(make("counts", rows, time="when")["share of x y so far"], expected)


def test_rare_and_unseen_levels_merge_and_gaps_stay():
    made = make("rare_levels", {"c": list("aab")}, {"c": ["a", "b", "z", None]}, min_count=2)
    assert spelt(made["c, rare merged"]) == ["a", "(rare)", "(rare)", None]


def test_crosses_and_integers_become_categories():
    assert spelt(make("crosses", {"a": ["x", None, "x"], "b": [1.0, 2.0, 1.0]})["a & b"]) == [
        "x & 1",
        "(missing) & 2",
        "x & 1",
    ]
    made = make("as_categories", {"zip": [7, 8, 9], "flag": [0, 1, 0], "real": [0.5, 1, 2]}, {"zip": [7.0, NAN]})
    assert {name: spelt(column) for name, column in made.items()} == {"zip as category": ["7", None]}


def test_arithmetic_on_pairs_and_powers():
    given = {"price": [6, 1], "area": [2, 0]}
    close(make("ratios", given)["price / area"], [3, NAN])
    close(make("ratios", given, pairs=[["area", "price"]])["area / price"], [1 / 3, 0])
    close(make("differences", given)["price - area"], [4, 1])
    close(make("products", given)["price * area"], [12, 0])
    assert make("polynomials", given, degree=3).iloc[0].tolist() == [36, 12, 4, 216, 72, 24, 8]


def test_digits_are_those_that_the_file_spells():
    cents = np.arange(20_000)
    made = make("digits", {"a": -cents / 100})
    assert made.to_numpy().tolist() == [list(map(int, f"{value:05}"[1:])) for value in cents]
    assert list(made) == ["10s digit of a", "1s digit of a", "0.1s digit of a", "0.01s digit of a"]


def test_bins_and_ranks(rows):
    column = rows["size, cm"]
    close(make("bins", column, bins=4).iloc[:, 0], pd.qcut(column, 4, labels=False))
    close(make("bins", column, bins=4, strategy="width").iloc[:, 0], pd.cut(column, 4, labels=False))
    close(make("ranks", rows["rooms"]).iloc[:, 0], (rows["rooms"].rank() - 0.5) / len(rows))


@pytest.mark.parametrize(
    ("strategy", "scaler"), [("standard", StandardScaler), ("robust", RobustScaler), ("range", MinMaxScaler)]
)
def test_scaled_equals_scikit_learn(rows, strategy, scaler):
    given = rows[["size, cm", "rooms"]]
    close(make("scaled", given, strategy=strategy), scaler().fit_transform(given))


def test_row_and_group_statistics_equal_pandas(rows):
    given = rows[["size, cm", "rooms", "age<30"]]
    made = make("row_statistics", given, statistics=["mean", "std", "median", "zeros"])
    close(made.T, [given.mean(axis=1), given.std(axis=1, ddof=0), given.median(axis=1), (given == 0).sum(axis=1)])
    grouped = rows.groupby("x y", observed=True)["size, cm"]
    made = make("group_statistics", rows[["x y", "size, cm"]])
    close(made.T, [grouped.transform("mean"), rows["size, cm"] - grouped.transform("mean"), grouped.transform("std")])
    assert make("group_statistics", rows[["x y", "rooms"]], {"x y": ["new"], "rooms": [1]}).isna().all(axis=None)


def test_dates_parts_cycles_and_gaps():
    given = {"a": pd.to_datetime(["1970-01-02", "2024-07-02", None]), "b": pd.to_datetime(["1970-01-03 06:00"] * 3)}
    made = make("dates", given)
    assert made.iloc[0].to_dict() == {
        "elapsed days of a": 1,
        "year of a": 1970,
        "month of a": 1,
        "weekday of a": 4,
        "day of year of a": 2,
    }
    assert made.iloc[2].isna().all()
    cycles = make("date_cycles", given)
    close([cycles["cosine of a in its year"][1], cycles["sine of b in its day"][0]], [-1, 1])
    close(make("date_gaps", given)["days from a to b"][[0, 2]], [1.25, NAN])


def test_text_lengths():
    assert make("text_lengths", {"t": ["Größe 10 OK!", None]}).to_numpy().tolist() == [[12, 3, 3, 2, 1], [0] * 5]


@pytest.mark.parametrize(
    ("kind", "theirs"),
    [
        ("words", {"ngram_range": (1, 2), "token_pattern": r"\w+"}),
        ("characters", {"analyzer": "char_wb", "ngram_range": (3, 4)}),
    ],
)
def test_tfidf_keeps_the_likeness_of_texts_that_scikit_learn_finds(rows, kind, theirs):
    texts = rows["review"].fillna("").str.replace("!", "")[:30]
    sizes = {"words": 0, "characters": 0, kind: 30}
    ours = make("tfidf", texts, min_texts=2, max_share=0.5, **sizes).to_numpy()
    expected = TfidfVectorizer(sublinear_tf=True, min_df=2, max_df=0.5, **theirs).fit_transform(texts)
    close(ours @ ours.T, (expected @ expected.T).toarray(), atol=1e-4)
    first = make("tfidf", texts, min_texts=2, max_share=0.5, **sizes | {kind: 1})
    close(abs(first), abs(TruncatedSVD(1, algorithm="arpack").fit_transform(expected)), atol=0.01)


def test_tfidf_uses_the_users_tokenizer():
    given = {"t": ["a b|c", "a b|d", "b a|c", "c|a b"]}
    made = make(
        "tfidf", given, {"t": ["a b", "a", "b"]}, tokenizer=lambda text: text.split("|"), min_texts=1, characters=0
    )
    assert made.any(axis=1).tolist() == [True, False, False]


def test_code_parts_split_codes_and_nothing_else(rows):
    given = {
        "cabin": [f"{'AB'[n % 2]}/{n}/P" for n in range(20)],
        "party": [f"{n // 2:04}_{n % 2 + 1:02}" for n in range(20)],
        "seat": [f"{'CD'[n % 2]}{n}" for n in range(20)],
        "serial": [f"user_{n}" for n in range(20)],
        "name": [f"Smith-{letter}" for letter in "abcdefghijklmnopqrst"],
        "prose": [f"{n} is {n} and {n}" for n in range(20)],
    }
    made = make("code_parts", given, {"cabin": ["Z/7/S", "odd"], "party": ["0013_01", None], "seat": ["C85", "?"]})
    assert {name: spelt(column) for name, column in made.items()} == {
        "part 1 of cabin": ["Z", None],
        "part 2 of cabin": [7, None],
        "part 1 of party": [13, None],
        "part 2 of party": [1, None],
        "part 1 of seat": ["C", None],
        "part 2 of seat": [85, None],
    }


def test_pca_kmeans_and_kernel_equal_scikit_learn(cloud):
    scaled = StandardScaler().fit_transform(cloud)
    close(make("pca", cloud, components=2), PCA(2).fit_transform(scaled))
    close(make("kmeans", cloud, clusters=3), KMeans(3, n_init=1, random_state=0).fit_transform(scaled))
    features = make("kernel", cloud, components=300).to_numpy()
    close(features @ features.T, rbf_kernel(scaled), atol=1e-4)


def test_lda_spans_scikit_learns_axes(cloud):
    classes = (cloud["a"] > cloud["a"].median()).astype(int) + (cloud["b"] * cloud["c"] > 0)
    truth = Truth("multiclass", classes.to_numpy(float)[:, None], classes=tuple("xyz"))
    ours = make("lda", cloud, truth=truth, shrinkage=0).iloc[:, :2]
    axes = LinearDiscriminantAnalysis().fit_transform(cloud, classes)
    close(LinearRegression().fit(ours, axes).score(ours, axes), 1)


def test_autoencoder_finds_a_planes_coordinates_and_repeats():
    random = np.random.default_rng(0)
    plane = random.normal(size=(300, 2))
    given = pd.DataFrame(plane @ random.normal(size=(2, 8))).add_prefix("x")
    code = make("autoencoder", given, components=2)
    untrained = make("autoencoder", given, components=2, steps=0)
    assert (
        LinearRegression().fit(code, plane).score(code, plane)
        > 0.95
        > LinearRegression().fit(untrained, plane).score(untrained, plane)
    )
    assert code.equals(make("autoencoder", given, components=2))


def test_neighbours_equal_scikit_learn_on_the_column_that_matters(cloud):
    labels, new = np.sin(cloud["c"] * 9), cloud[:20] + 0.003
    made = make("neighbours", cloud, new, numbers(labels), neighbours=5, dimensions=1, slack=0)
    close(made["target of 5 neighbours"], KNeighborsRegressor(5).fit(cloud[["c"]], labels).predict(new[["c"]]))


def test_neighbours_find_a_map_among_other_columns():
    given = pd.DataFrame(np.random.default_rng(0).uniform(size=(3000, 5)), columns=["a", "east", "b", "north", "c"])
    labels = np.sin(given["east"] * 12) * np.sin(given["north"] * 12)
    made = make("neighbours", given[:2500], given[2500:], numbers(labels[:2500]))
    assert made["target of 8 neighbours in east & north"].corr(labels[2500:]) > 0.95


def test_joined_matches_text_ids_to_numbers():
    side = pd.DataFrame(
        {"key": [7, 8, NAN], "paid": [1, 2, 3], "day": pd.to_datetime(["1970-01-03"] * 3), "c": list("xyz")}
    )
    made = make("joined", {"id": ["008", "9", None, "7"]}, table=side, on={"id": "key"})
    assert {name: spelt(column) for name, column in made.items()} == {
        "paid": [2, None, None, 1],
        "day": [2, None, None, 2],
        "c": ["y", None, None, "x"],
    }


def test_aggregates_equal_a_group_by_and_merge(rows):
    own = pd.DataFrame({"x y": ["a", "b", "new"], "rooms": [1, 2, 1]})
    made = make("aggregates", own, table=rows, values=["size, cm", "city"], statistics=["mean", "max"])
    grouped = rows.astype({"x y": str, "rooms": int}).groupby(["x y", "rooms"])
    expected = grouped.agg(
        n=("id", "size"), mean=("size, cm", "mean"), top=("size, cm", "max"), levels=("city", "nunique")
    )
    close(made, own.join(expected, on=["x y", "rooms"]).fillna({"n": 0}).iloc[:, 2:])


def test_original_statistics_are_smoothed_means_of_exact_values():
    original = pd.DataFrame({"a": [1.5, 1.5, 2.0, 2.0], "b": [1, 2, 3, 4], "absent": NAN})
    given = {"a": [1.5, 9.0], "b": [7, 7], "absent": [1, 2]}
    made = make("original_statistics", given, original=original, original_truth=numbers([4, 6, 0, 2]), smoothing=2)
    close(made[["original target by a", "original count of a"]], [[4, 2], [3, 0]])
    assert made.shape[1] == 4


def test_the_originals_own_rows_do_not_see_their_labels():
    random = np.random.default_rng(0)
    original, labels = (
        pd.DataFrame({"a": random.integers(500, size=1000), "b": np.arange(1000)}),
        random.normal(size=1000),
    )

    def leak(given):
        made = make("original_statistics", given, original=original, original_truth=numbers(labels))
        return np.corrcoef(made["original target by a"], labels)[0, 1]

    assert abs(leak(original)) < 0.12 < 0.5 < leak(original.assign(b=-1))


def test_lags_equal_brute_force(rows):
    made = make("lags", rows, values="size, cm", by="x y", time="when")
    for position, row in rows.iterrows():
        moments = past(rows, row, "x y").groupby("when")["size, cm"].mean()
        last, before = [*moments[::-1], NAN, NAN][:2]
        days = (row["when"] - moments.index[-1]).days if len(moments) else NAN
        close(made.loc[position], [days, last, before, row["size, cm"] - last])


def test_rolling_windows_equal_brute_force(rows):
    statistics = ["mean", "max", "std", "median", "count"]
    made = make("rolling", rows, values="size, cm", by="x y", windows=[3, "10D"], statistics=statistics, time="when")
    for position, row in rows.iterrows():
        earlier = past(rows, row, "x y")
        steps = earlier["when"].isin(np.sort(earlier["when"].unique())[-3:])
        span = earlier["when"] >= row["when"] - pd.Timedelta("10D")
        close(
            made.loc[position], [value for kept in (steps, span) for value in earlier["size, cm"][kept].agg(statistics)]
        )


def test_earlier_targets_equal_brute_force(rows):
    known = rows[:80]
    made = make("earlier_targets", known, rows, numbers(known["age<30"]), by="x y", time="when")
    for position, row in rows.iterrows():
        earlier = past(known, row, "x y")
        last = earlier[earlier["when"] == earlier["when"].max()]
        days = (row["when"] - last["when"].max()).days if len(last) else NAN
        close(made.loc[position], [last["age<30"].mean(), earlier["age<30"].mean(), len(earlier), days])


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("lags", {}, "--time"),
        ("lags", {"time": "when", "steps": 0}, "does not look backwards"),
        ("lags", {"time": "when", "by": "cty"}, "Did you mean 'city'"),
        ("rolling", {"time": "when", "windows": "soon"}, "'soon'"),
        ("ratios", {"pairs": [["city", "rooms"]]}, "'city' does not hold numbers"),
        ("ratios", {"pairs": ["city", "rooms"]}, "list of pairs"),
        ("imputed", {"strategy": "medain"}, "Did you mean 'median'"),
        ("dates", {}, "does not hold dates"),
        ("joined", {}, "needs its name"),
        ("joined", {"table": pd.DataFrame({"rooms": [1, 1]})}, "'aggregates'"),
        ("aggregates", {"table": pd.DataFrame({"other": [1]})}, "Set `on`"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(rows, name, params, message):
    with pytest.raises(UserError, match=message):
        make(name, rows, **params)
