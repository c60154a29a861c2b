"""Nested target encoding of 100 keys on 500,000 rows, beside scikit-learn's TargetEncoder in the same folds.

Each side cross-fits each outer fold's fitting rows in the same five inner folds, and encodes its validation rows.
Ours gets categoricals, as blocks do, and scikit-learn gets the integer codes, on which it is fastest.
"""

import time

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold
from sklearn.preprocessing import TargetEncoder

from oofstack.competition.truth import Truth
from oofstack.features.builtin.target import TargetEncoding

ROWS, KEYS, SMOOTHING = 500_000, 100, 10.0


def brute_force(fit: pd.Series, labels: np.ndarray, rows: pd.Series) -> np.ndarray:
    groups = pd.Series(labels).groupby(fit.to_numpy()).agg(["sum", "size"])
    means = (groups["sum"] + SMOOTHING * labels.mean()) / (groups["size"] + SMOOTHING)
    return rows.map(means).fillna(labels.mean()).to_numpy()


def main() -> None:
    random = np.random.default_rng(0)
    sizes = np.geomspace(3, 50_000, KEYS).astype(int)
    codes = pd.DataFrame({f"key{index}": random.integers(0, size, ROWS) for index, size in enumerate(sizes)})
    categories, labels = codes.astype("category"), random.integers(0, 2, ROWS)
    seconds, largest = {"oofstack": 0.0, "scikit-learn": 0.0}, {"scikit-learn": 0.0, "brute force": 0.0}
    for fit, valid in KFold(5, shuffle=True, random_state=0).split(codes):
        inner = KFold(5, shuffle=True, random_state=1)
        started = time.process_time()
        ours, splits = TargetEncoding(smoothing=SMOOTHING), list(inner.split(fit))
        truth = Truth("binary", labels[fit, None].astype(float), classes=("0", "1"))
        nested = ours.cross_fit(categories.iloc[fit], truth, splits)
        encoded = ours.transform(categories.iloc[valid])
        between = time.process_time()
        theirs = TargetEncoder(target_type="binary", smooth=SMOOTHING, cv=inner)
        expected = theirs.fit_transform(codes.iloc[fit], labels[fit]), theirs.transform(codes.iloc[valid])
        seconds["oofstack"] += between - started
        seconds["scikit-learn"] += time.process_time() - between
        gaps = [np.abs(one.to_numpy() - other).max() for one, other in zip((nested, encoded), expected, strict=True)]
        largest["scikit-learn"] = max(largest["scikit-learn"], *gaps)
        seen, held = (fit[side] for side in splits[0])
        for index, key in enumerate(codes):
            slow = brute_force(codes[key].iloc[seen], labels[seen], codes[key].iloc[held])
            largest["brute force"] = max(largest["brute force"], np.abs(nested.iloc[splits[0][1], index] - slow).max())
    print(", ".join(f"{name} {value:.1f} s" for name, value in seconds.items()), "of processor time")
    print(f"{seconds['scikit-learn'] / seconds['oofstack']:.1f} times as fast")
    print("largest difference:", ", ".join(f"{value:.1e} from {name}" for name, value in largest.items()))


if __name__ == "__main__":
    main()
