"""The steps that fit and apply a block which learns. The framework, not the block's author, does the cross-fitting."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd

from oofstack.competition.arrays import Array, Split, sample_rows
from oofstack.competition.folds import Fold, Scheme
from oofstack.competition.truth import Truth
from oofstack.features.block import Block
from oofstack.features.frames import as_frame, given, stack
from oofstack.features.functions import Frames, Setting
from oofstack.features.probe import Probe

INNER_FOLDS = 5
PLANNED_ROWS = 200_000
"""A search or a selection sees at most this many. It takes as many for a key's rare levels to show their worth."""


def plan_block(
    rows: pd.DataFrame,
    upstream: Frames,
    truth: Truth,
    fold: Fold,
    scheme: Scheme,
    code: Block,
    setting: Setting,
    seed: int,
    probe: Probe,
) -> dict[str, Any]:
    assert code.planner is not None
    fit = fold.fit[sample_rows(len(fold.fit), PLANNED_ROWS, seed)]
    fit_rows, splits = _take(given(code, rows, upstream, setting.kinds), fit), scheme.split(fit, INNER_FOLDS, seed)
    return {"params": dict(code.planner(fit_rows, truth[fit], splits, seed, probe, code.params))}


def fit_block(
    rows: pd.DataFrame,
    upstream: Frames,
    tables: Mapping[str, Any],
    truth: Truth | None,
    fold: Fold,
    scheme: Scheme | None,
    planned: Mapping[str, Any] | None,
    code: Block,
    setting: Setting,
    files: object,
    seed: int,
) -> dict[str, Any]:
    """Fit on the fold's fitting rows, and give values for all training rows. `truth` comes only if it is supervised."""
    rows = given(code, rows, upstream, setting.kinds)
    keywords = {**setting.keywords(code, tables), **(planned or {})}
    fitted = make_transformer(code, keywords, seed)
    rows = rows[fitted.columns_read(rows)] if hasattr(fitted, "columns_read") else rows
    fit_rows = _take(rows, fold.fit)
    if truth is None or scheme is None:
        fitted.fit(fit_rows, None)
        return {"state": fitted, "values": transform(code, fitted, rows)}
    truth, splits = truth[fold.fit], scheme.split(fold.fit, INNER_FOLDS, seed)
    if hasattr(fitted, "cross_fit"):
        nested = as_frame(code, fitted.cross_fit(fit_rows, _labels(fitted, truth), splits), fit_rows)
    else:
        nested = cross_fit(code, fitted, fit_rows, truth, splits)
    others = np.setdiff1d(np.arange(len(rows)), fold.fit, assume_unique=True)
    values = stack([nested, transform(code, fitted, _take(rows, others))]) if len(others) else nested
    return {"state": fitted, "values": _take(values, np.argsort(np.append(fold.fit, others), kind="stable"))}


def cross_fit(
    block: Block, transformer: Any, rows: pd.DataFrame, truth: Truth, splits: Sequence[Split]
) -> pd.DataFrame:
    """Fit `transformer` on all the rows, and give each row the values of a copy that never saw its label."""
    pieces = []
    for fit, valid in splits:
        copy = deepcopy(transformer)
        copy.fit(_take(rows, fit), _labels(copy, truth[fit]))
        pieces.append(transform(block, copy, _take(rows, valid)))
    transformer.fit(rows, _labels(transformer, truth))
    template = transform(block, transformer, _take(rows, np.arange(1))).iloc[:0]
    nested = stack([piece.reindex(columns=template.columns) for piece in pieces] or [template])
    nested.index = np.concatenate([np.arange(0), *(valid for _, valid in splits)])
    return nested.reindex(range(len(rows)))


def apply_block(
    rows: pd.DataFrame, upstream: Frames, state: Any, code: Block, setting: Setting, files: object
) -> dict[str, Any]:
    return {"values": transform(code, state, given(code, rows, upstream, setting.kinds))}


def make_transformer(block: Block, keywords: Mapping[str, Any], seed: int) -> Any:
    """A fresh one. A scikit-learn `random_state` left at None is fixed, so that results repeat."""
    transformer = block.maker(**keywords) if isinstance(block.maker, type) else deepcopy(block.maker)
    if hasattr(transformer, "set_params"):
        params = transformer.set_params(**keywords).get_params()
        unseeded = [name for name, value in params.items() if name.endswith("random_state") and value is None]
        transformer.set_params(**dict.fromkeys(unseeded, seed))
    return transformer


def transform(block: Block, fitted: Any, rows: pd.DataFrame) -> pd.DataFrame:
    result = fitted.transform(rows)
    try:
        names = None if isinstance(result, pd.DataFrame) else list(fitted.get_feature_names_out())
    except AttributeError:  # it has no names, or a step of its pipeline has none
        names = None
    return as_frame(block, result, rows, names)


def _labels(transformer: Any, truth: Truth) -> Truth | Array:
    if getattr(transformer, "takes_truth", False):
        return truth
    labels = truth.labels.astype(np.int64) if truth.probabilistic else truth.labels
    return labels[:, 0] if labels.shape[1] == 1 else labels


def _take(frame: pd.DataFrame, positions: Array) -> pd.DataFrame:
    return frame.take(positions).reset_index(drop=True)
