"""Plain arrays as the examples that a model family fits on."""

import numpy as np

from oofstack.models.protocol import Examples, Fitting, Matrix

SMALL_FITS = {
    "lightgbm": {"num_iterations": 25, "learning_rate": 0.2},
    "xgboost": {"n_estimators": 25, "learning_rate": 0.2},
    "catboost": {"iterations": 25, "learning_rate": 0.3, "depth": 3},
    "mlp": {"effort": 0.01, "width": 32, "learning_rate": 0.04},
    "kernel": {"search_rows": 100},
}


def matrix_of(values, levels=None):
    values = np.ascontiguousarray(values, dtype=np.float32).reshape(len(values), -1)
    return Matrix(values, levels or (0,) * values.shape[1])


def examples_of(values, labels, levels=None, weights=None):
    return Examples(matrix_of(values, levels), np.asarray(labels, dtype=float).reshape(len(labels), -1), weights)


def fitting_of(values, labels, objective="squared", *, levels=None, weights=None, outputs=None, **keywords):
    examples = examples_of(values, labels, levels, weights)
    outputs = outputs or (int(np.max(labels)) + 1 if objective == "multiclass" else examples.labels.shape[1])
    return Fitting(examples, objective, outputs, **keywords)


def fit_predict(model, values, labels, objective="squared", *, on=None, levels=None, **keywords):
    """(row, output) margins for the rows `on`, or else for the fitting rows."""
    state = model.fit(fitting_of(values, labels, objective, levels=levels, **keywords))
    return model.predict(state, matrix_of(values if on is None else on, levels), 1)


def rmse(predicted, expected):
    return np.sqrt(np.mean((np.ravel(predicted) - np.ravel(expected)) ** 2))
