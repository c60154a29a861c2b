"""The quick booster that feature search and selection are handed."""

import numpy as np
import pandas as pd

from oofstack.competition.arrays import Split
from oofstack.competition.losses import Loss, row_losses
from oofstack.competition.truth import Truth
from oofstack.features.probe import Probed
from oofstack.models.families import BUILT_IN
from oofstack.models.matrix import assemble, describe_columns
from oofstack.models.training import infer, train


def probe(
    frame: pd.DataFrame, truth: Truth, split: Split, seed: int, *, rounds: int = 60, column_share: float = 0.7
) -> Probed:
    fit, valid = split
    model = BUILT_IN["lightgbm"].load()
    if truth.task == "ranking":  # a sample of rows breaks queries up
        truth = Truth("regression", truth.labels, weights=truth.weights)
    loss: Loss = "log" if truth.probabilistic else "squared"
    columns = describe_columns({"": frame}, fit)
    settings = {
        "learning_rate": 0.15,
        "feature_fraction": max(column_share, min(4 / max(frame.shape[1], 1), 1.0)),
        "bagging_fraction": 1.0,
        "max_bin": 63,
        "bin_construct_sample_cnt": 3000,
        "max_cat_threshold": 8,
    }
    rounds = max(rounds * 3 // max(len(truth.outputs), 3), 5)
    state = train(model, settings, assemble({"": frame}, columns, fit), truth[fit], loss, seed=seed, rounds=rounds)
    gains = np.array([model.importance(one["model"]) for one in state["fits"][0]]).sum(axis=0)[: frame.shape[1]]
    importances = gains / max(gains.sum(), 1e-12)
    if not len(valid):
        return Probed(float("nan"), importances, truth[valid].dense)
    outputs = infer(model, state, assemble({"": frame}, columns, valid), truth, loss)
    held = truth[valid]
    return Probed(float(held.mean(row_losses(loss, held, outputs))), importances, held.dense - outputs)
