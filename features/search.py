"""The search for generated columns. It runs once per outer fold, and sees that fold's fitting rows alone."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from oofstack.competition.arrays import Split
from oofstack.competition.truth import Truth
from oofstack.features.block import built_in
from oofstack.features.builtin.found import ARITHMETIC, SEARCHED, Feature, Found, with_days
from oofstack.features.probe import Probe


def search(
    rows: pd.DataFrame, truth: Truth, splits: Sequence[Split], seed: int, probe: Probe, params: Mapping[str, Any]
) -> dict[str, Any]:
    return {"features": []}


@built_in("search", columns=SEARCHED, needs=["dates"], supervised=True, planner=search)
class Search(Found):
    def __init__(self, features: Sequence[Sequence[str]] = (), most: int = 48) -> None:
        super().__init__(features)
