"""A large table's matrix is never held twice."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from family_examples import fitting_of, rmse

from oofstack.models import scaling
from oofstack.models.matrix import assemble, describe_columns
from oofstack.models.mlp_inputs import encode, fit_encoding
from oofstack.models.mlp_plan import make_plan
from oofstack.models.mlp_training import _encoder
from oofstack.models.xgboost import MOST_LEVELS, XGBoost


def with_peak_bytes(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def table():
    """Its first column has more levels than XGBoost keeps, and the label is whether the level is odd."""
    random = np.random.default_rng(0)
    values = random.integers(0, 4, (60_000, 70)).astype(np.float32)
    values[:, 0] = random.integers(0, MOST_LEVELS + 20, len(values))
    return {"values": values, "labels": values[:, 0] % 2, "levels": (MOST_LEVELS + 20, *[0] * 69)}


def test_assembling_takes_little_more_than_the_matrix(table):
    frames = {"raw": pd.DataFrame(table["values"])}
    columns = describe_columns(frames)
    matrix, peak = with_peak_bytes(lambda: assemble(frames, columns))
    np.testing.assert_array_equal(matrix.values, table["values"])
    assert peak < 1.4 * matrix.values.nbytes


def test_xgboost_caps_levels_piece_by_piece(table, monkeypatch):
    monkeypatch.setattr(scaling, "_CHUNK_CELLS", 200_000)
    monkeypatch.setattr("oofstack.models.xgboost.SKETCHED_ROWS", 5000)
    settings = {"learning_rate": 1, "max_depth": 2, "colsample_bytree": 1, "max_cat_threshold": MOST_LEVELS}
    fitting = fitting_of(**table, settings=settings, rounds=3)
    matrix, kept = fitting.examples.matrix, table["values"][:, 0] < MOST_LEVELS
    state, peak = with_peak_bytes(lambda: XGBoost().fit(fitting))
    assert peak < 0.5 * matrix.values.nbytes
    predicted = XGBoost().predict(state, matrix, 1)
    assert rmse(predicted[kept], table["labels"][kept]) < 0.05
    assert rmse(predicted[~kept], 0.5) < 0.1


def test_the_mlp_encodes_a_single_pass_batch_by_batch(table):
    fitting = fitting_of(**table, settings={"epochs": 1})
    matrix, rows = fitting.examples.matrix[:10_000], np.array([9_000, 3, 500])
    encoding = fit_encoding(matrix)
    batch, peak = with_peak_bytes(lambda: _encoder(encoding, matrix, make_plan(fitting))(rows))
    assert peak < 0.1 * matrix.values.nbytes
    for part, whole in zip(batch, encode(encoding, matrix), strict=True):
        np.testing.assert_array_equal(part, whole[rows])
