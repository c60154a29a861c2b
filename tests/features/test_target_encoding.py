import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from oofstack.competition.folds import Scheme
from oofstack.competition.truth import Truth
from oofstack.features.builtin.target import TargetEncoding

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame({name: pd.Categorical(RANDOM.choice([*"abcdefg", None], 600)) for name in "xyz"})


def brute_force(fit, labels, rows, key, smoothing):
    encoded = []
    for _, row in rows.astype(object).fillna("gap").iterrows():
        alike = (fit.astype(object).fillna("gap")[key] == row[key]).all(axis=1).to_numpy()
        encoded.append((labels[alike].sum() + smoothing * labels.mean()) / (alike.sum() + smoothing))
    return encoded


@pytest.mark.parametrize("key", [["x"], ["x", "y"], ["x", "y", "z"]])
@pytest.mark.parametrize("scheme", [Scheme(), Scheme(times=np.arange(600))], ids=["random", "forward"])
def test_nested_encoding_agrees_with_brute_force(key, scheme):
    labels = RANDOM.normal(size=500)
    encoding, splits = TargetEncoding(keys=[key], smoothing=3), scheme.split(np.arange(500), 4, seed=0)
    nested = encoding.cross_fit(ROWS[:500], Truth("regression", labels[:, None]), splits).iloc[:, 0]
    for fit, valid in splits:
        expected = brute_force(ROWS.iloc[fit], labels[fit], ROWS.iloc[valid[:15]], key, 3)
        np.testing.assert_allclose(nested.iloc[valid[:15]], expected, atol=1e-6)
    expected = brute_force(ROWS[:500], labels, ROWS[500:530], key, 3)
    np.testing.assert_allclose(encoding.transform(ROWS[500:530]).iloc[:, 0], expected, atol=1e-6)


@pytest.mark.parametrize("size", [1, 10], ids=["unique key", "label constant within groups"])
def test_a_key_that_names_the_label_scores_chance_only_when_nested_along_the_scheme(size):
    groups = np.arange(4000) // size
    labels = RANDOM.integers(0, 2, 4000)[groups]
    rows, truth = pd.DataFrame({"key": groups}), Truth("binary", labels[:, None].astype(float), classes=("0", "1"))
    encoding = TargetEncoding()
    nested = encoding.cross_fit(rows, truth, Scheme(groups=groups).split(np.arange(4000), 5, seed=0))
    assert roc_auc_score(labels, nested.iloc[:, 0]) < 0.53
    assert roc_auc_score(labels, encoding.transform(rows).iloc[:, 0]) > 0.99
