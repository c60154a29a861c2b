"""A matrix in the form that a scikit-learn estimator can take: imputed, scaled and one-hot only where it must be."""

from typing import Any

import numpy as np

from oofstack.competition.arrays import Array
from oofstack.models.protocol import Matrix, State
from oofstack.models.scaling import fit_scaling, one_hot, sorted_numbers

_MOST_FLAGS = 64
_MOST_NATIVE_LEVELS = 255


def fit_preparation(steps: list[Any], matrix: Matrix, *, native_levels: bool) -> State:
    """`steps` is the estimator alone, or a pipeline's steps, which are trusted to do their own scaling."""
    from sklearn.utils import get_tags

    accepts = [get_tags(step).input_tags for step in steps]
    imputes = any(type(step).__module__.startswith("sklearn.impute") for step in steps)
    trees = hasattr(type(steps[-1]), "feature_importances_") or native_levels
    return {
        "scaling": fit_scaling(sorted_numbers(matrix)),
        "impute": not (imputes or all(tags.allow_nan for tags in accepts)),
        "scale": len(steps) == 1 and not trees,
        "positive": accepts[0].positive_only,
        "native_levels": native_levels,
        "empty": np.flatnonzero(np.isnan(matrix.values).all(axis=0)),
    }


def prepare(preparation: State, matrix: Matrix) -> Array:
    """Columns keep their places if levels are native. Otherwise the numbers come first, and then the flags."""
    values = matrix.values.astype(np.float64)
    values[:, preparation["empty"]] = 0
    scaling, numbers = preparation["scaling"], values[:, matrix.numeric]
    if preparation["impute"]:
        numbers = np.where(np.isnan(numbers), scaling["median"], numbers)
    if preparation["scale"]:
        origin = scaling["low" if preparation["positive"] else "median"]
        numbers = (numbers.clip(scaling["low"], scaling["high"]) - origin) / scaling["spread"]
    if not preparation["native_levels"]:
        return np.hstack([numbers, one_hot(matrix, _MOST_FLAGS)[0]])
    codes = values[:, matrix.categorical]
    values[:, matrix.categorical] = np.where(codes < _MOST_NATIVE_LEVELS, codes, np.nan)
    values[:, matrix.numeric] = numbers
    return values
