"""Each built-in block as the bare pandas or scikit-learn calls that it needs, on the tables of interfaces.py.

Those that read the target are fitted in each of five folds, with five inner folds, as ours are. Blocks that no library
offers (search, found, selected, original_statistics, earlier_targets) have no baseline here.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations, islice
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from sklearn import cluster, decomposition, kernel_approximation, neural_network, preprocessing
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import KFold


@dataclass
class Table:
    rows: pd.DataFrame
    side: pd.DataFrame

    def __post_init__(self) -> None:
        self.labels, self.times = self.rows["target"], self.rows.filter(like="day")
        self.numbers, self.keys = self.rows.filter(regex=r"^x\d"), self.rows.select_dtypes("category")
        self.texts = self.rows.filter(like="review")

    @property
    def standard(self) -> np.ndarray:
        return preprocessing.scale(self.numbers.fillna(self.numbers.median()))


def beside(parts: Any) -> pd.DataFrame:
    frame = pd.concat([pd.DataFrame(part).reset_index(drop=True) for part in parts] or [pd.DataFrame()], axis=1)
    return frame.set_axis(map(str, range(frame.shape[1])), axis=1)


def pairs(frame: pd.DataFrame, operation: Callable[[pd.Series, pd.Series], pd.Series], most: int) -> list[pd.Series]:
    return [operation(frame[a], frame[b]) for a, b in islice(combinations(frame, 2), most)]


def nested(values: np.ndarray, labels: pd.Series, fitted: Callable[[np.ndarray, np.ndarray], Any]) -> list[np.ndarray]:
    """`fitted(values, labels)` returns a function of other rows' values."""
    made = []
    for fit, valid in KFold(5, shuffle=True).split(values):
        splits = [(fit[inner], fit[held]) for inner, held in KFold(5, shuffle=True).split(fit)] + [(fit, valid)]
        made.append(np.vstack([fitted(values[seen], labels.to_numpy()[seen])(values[held]) for seen, held in splits]))
    return made


def target(table: Table) -> list[np.ndarray]:
    codes, made = table.keys.apply(lambda column: column.cat.codes).to_numpy(), []
    for fit, valid in KFold(5, shuffle=True).split(codes):
        encoder = preprocessing.TargetEncoder(smooth=10.0)
        made.append(np.vstack([encoder.fit_transform(codes[fit], table.labels[fit]), encoder.transform(codes[valid])]))
    return made


def nearest(values: np.ndarray, labels: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    tree, wanted = KDTree(values[:100_000]), np.eye(labels.max() + 1)[labels, 1:]
    return lambda rows: wanted[tree.query(rows, 32, eps=1)[1]].mean(axis=1)


def tfidf(table: Table) -> list[np.ndarray]:
    made = []
    for _, texts in table.texts.items():
        for width, options in ((32, {"ngram_range": (1, 2)}), (8, {"analyzer": "char", "ngram_range": (3, 4)})):
            terms = TfidfVectorizer(min_df=3, max_features=20_000, **options)
            reduced = decomposition.TruncatedSVD(width).fit(terms.fit_transform(texts[:8000]))
            made.append(reduced.transform(terms.transform(texts)))
    return made


def autoencoder(table: Table) -> list[np.ndarray]:
    values = table.standard
    network = neural_network.MLPRegressor(hidden_layer_sizes=(64, 8, 64), batch_size=256)
    drawn = values[np.random.default_rng(0).integers(0, len(values), 500 * 256)]
    network.partial_fit(drawn, drawn)
    return [np.maximum(values @ network.coefs_[0], 0) @ network.coefs_[1]]


def in_groups(table: Table) -> list[Any]:
    chosen = islice(((key, name) for key in table.keys for name in table.numbers), 30)
    groups = [table.rows.groupby(key, observed=True)[name] for key, name in chosen]
    return [
        part
        for one in groups
        for mean in [one.transform("mean")]
        for part in (mean, one.transform("std"), one.obj - mean)
    ]


def history(table: Table) -> Any:
    return table.rows.sort_values("day").groupby("k0", observed=True)[list(table.numbers)[:20]]


def date_parts(table: Table) -> list[pd.Series]:
    names = ("year", "month", "day", "weekday", "day_of_year")
    return [part for _, own in table.times.items() for part in (own.astype(int), *(getattr(own.dt, n) for n in names))]


BLOCKS: dict[str, Callable[[Table], Any]] = {
    "raw": lambda t: [t.numbers, t.keys],
    "cleaned": lambda t: [t.numbers.loc[:, (t.numbers.nunique() > 1) & (t.numbers.isna().mean() < 0.95)], t.keys],
    "missing": lambda t: [gaps for gaps in [t.rows.isna()] for gaps in (gaps.loc[:, gaps.any()], gaps.sum(axis=1))],
    "imputed": lambda t: [t.numbers.fillna(t.numbers.median())],
    "interpolated": lambda t: [t.numbers.loc[:, t.numbers.isna().any()].iloc[:, :50].interpolate()],
    "clipped": lambda t: [t.numbers.clip(t.numbers.quantile(0.01), t.numbers.quantile(0.99), axis=1)],
    "one_hot": lambda t: [
        preprocessing.OneHotEncoder(max_categories=20, sparse_output=False, dtype=np.int8).fit_transform(t.keys)
    ],
    "counts": lambda t: [own.groupby(own, observed=True).transform("size") for _, own in t.keys.items()],
    "rare_levels": lambda t: [
        own.where(own.groupby(own, observed=True).transform("size") >= 10) for _, own in t.keys.items()
    ],
    "crosses": lambda t: pairs(t.keys.astype(str), lambda a, b: (a + " & " + b).astype("category"), 30),
    "as_categories": lambda t: [own.astype("category") for _, own in t.numbers.items() if 2 < own.nunique() <= 10_000],
    "target": target,
    "ratios": lambda t: pairs(t.numbers, np.divide, 100),
    "differences": lambda t: pairs(t.numbers, np.subtract, 100),
    "products": lambda t: pairs(t.numbers, np.multiply, 100),
    "polynomials": lambda t: [t.numbers.iloc[:, :13] ** 2, *pairs(t.numbers.iloc[:, :13], np.multiply, 100)],
    "bins": lambda t: [pd.qcut(own, 10, labels=False, duplicates="drop") for _, own in t.numbers.items()],
    "digits": lambda t: [np.floor(t.numbers.iloc[:, :25].abs() / 10.0**place) % 10 for place in (1, 0, -1, -2)],
    "ranks": lambda t: [preprocessing.QuantileTransformer().fit_transform(t.numbers)],
    "scaled": lambda t: [preprocessing.scale(t.numbers)],
    "row_statistics": lambda t: [
        *(t.numbers.agg(n, axis=1) for n in ("mean", "std", "min", "max")),
        (t.numbers == 0).sum(axis=1),
    ],
    "group_statistics": in_groups,
    "dates": date_parts,
    "date_cycles": lambda t: [wave(t.times.astype(int) / days) for wave in (np.sin, np.cos) for days in (365, 7)],
    "date_gaps": lambda t: pairs(t.times, lambda a, b: (a - b).dt.days, 30),
    "text_lengths": lambda t: [
        own.str.count(one) for _, own in t.texts.items() for one in (".", r"\S+", "[A-Z]", r"\d", "[!?]")
    ],
    "tfidf": tfidf,
    "code_parts": lambda t: [t.keys["k0"].str.extract(r"(\w)/(\d+)")],
    "pca": lambda t: [decomposition.PCA(8).fit_transform(t.standard)],
    "lda": lambda t: nested(
        t.standard, t.labels, lambda *seen: LinearDiscriminantAnalysis(solver="eigen").fit(*seen).transform
    ),
    "kmeans": lambda t: [cluster.MiniBatchKMeans(8).fit_transform(t.standard)],
    "kernel": lambda t: [kernel_approximation.Nystroem(n_components=64).fit_transform(t.standard)],
    "autoencoder": autoencoder,
    "neighbours": lambda t: nested(t.standard[:, :8], t.labels, nearest),
    "joined": lambda t: [t.rows[["k0"]].merge(t.side, how="left").drop(columns="k0")],
    "aggregates": lambda t: [t.side.groupby("k0")["size"].agg(["size", "mean", "min", "max", "sum"]).loc[t.rows["k0"]]],
    "lags": lambda t: [one.sort_index() for own in [history(t)] for one in (own.shift(1), own.shift(2), own.diff())],
    "rolling": lambda t: [history(t).rolling(size).agg(["mean", "std"]).droplevel(0).sort_index() for size in (3, 10)],
}
