"""Forward and backward selection over blocks, on one outer fold's fitting rows."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from oofstack.competition.folds import Fold, Scheme
from oofstack.competition.truth import Truth
from oofstack.features.frames import join
from oofstack.features.probe import Probe

ENOUGH_ROWS = 10_000
"""Inner splits are tried until they have validated this many rows."""


def choose_blocks(
    frames: Mapping[str, pd.DataFrame], truth: Truth, fold: Fold, scheme: Scheme, method: str, seed: int, probe: Probe
) -> dict[str, list[str]]:
    """Add, or take away, the block that lowers the probe's loss most, until none does."""
    splits = [(fold.fit[fit], fold.fit[valid]) for fit, valid in scheme.split(fold.fit, 4, seed)]
    splits = splits[-int(np.ceil(4 * ENOUGH_ROWS / len(fold.fit))) :]
    names = [name for name, frame in frames.items() if frame.shape[1]]

    def loss(taken: list[str]) -> float:
        if not taken or not splits:
            return float("inf")
        frame = join({name: frames[name] for name in taken})
        return float(np.mean([probe(frame, truth, split, seed, column_share=1.0).loss for split in splits]))

    taken = [] if method == "forward" else names
    best = loss(taken)
    while moves := [name for name in names if (name in taken) != (method == "forward")]:
        options = [[name for name in names if (name in taken) != (name == moved)] for moved in moves]
        losses = list(map(loss, options))
        if min(losses) >= best:
            break
        best, taken = min(losses), options[int(np.argmin(losses))]
    return {"blocks": taken or names}
