"""Fold plans for each scheme. They draw on numpy's `RandomState`, whose stream never changes."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from oofstack.competition.arrays import Array, Split
from oofstack.competition.cells import Cells, as_text, encoded, flags
from oofstack.competition.errors import UserError
from oofstack.competition.folds import Fold, FoldPlan, Scheme, forward_splits
from oofstack.competition.numerals import says_missing, to_numbers
from oofstack.competition.settings import Settings
from oofstack.competition.truth import Truth

_BINS = 10


def make_plan(
    settings: Settings, truth: Truth, scheme: Scheme, extra_rows: int = 0, given: Sequence[Array] = ()
) -> FoldPlan:
    """`truth` and `scheme` end with the extra rows. `given` holds the user's fold numbers for each repeat."""
    own = np.arange(len(truth) - extra_rows)
    extra = np.arange(len(own), len(truth))
    folds = []
    for repeat, splits in enumerate(_repeats(settings, truth[own], scheme[own], given)):
        for index, (fit, valid) in enumerate(splits):
            name = f"repeat {repeat} fold {index}" if repeat else f"fold {index}"
            if not len(fit) or not len(valid):
                raise UserError(
                    f"With {len(own):,} rows, {name} has an empty side. Check `folds`, `holdout` and `gap`."
                )
            if truth.queries is not None and np.isin(truth.queries[valid], truth.queries[fit]).any():
                raise UserError(
                    f"The folds split a query of {settings.query!r}. Choose folds that keep each one whole."
                )
            folds.append(Fold(name, repeat, np.concatenate([fit, allowed_rows(scheme, extra, valid)]), valid))
    return FoldPlan(len(truth), tuple(folds), scheme)


def allowed_rows(scheme: Scheme, rows: Array, valid: Array) -> Array:
    """Those of `rows` that may be fitted on while `valid` is validated."""
    if scheme.times is not None:
        return np.asarray(rows[scheme.times[valid].min() - scheme.times[rows] > scheme.gap])
    if scheme.groups is not None:
        return np.asarray(rows[~np.isin(scheme.groups[rows], scheme.groups[valid])])
    return rows


def _repeats(settings: Settings, truth: Truth, scheme: Scheme, given: Sequence[Array]) -> Iterator[list[Split]]:
    if given:
        yield from (_given_splits(parts, scheme) for parts in given)
    elif scheme.times is not None:
        yield _time_splits(settings, scheme.times, scheme)
    else:
        random = np.random.RandomState(settings.seed)
        strata = _strata(settings, truth)
        units = len(truth) if scheme.groups is None else len(np.unique(scheme.groups))
        if units < settings.folds and not settings.holdout:
            what = "rows" if scheme.groups is None else f"groups in {settings.group or settings.query!r}"
            raise UserError(f"There are {units} {what}, too few for {settings.folds} folds. Lower --folds.")
        for _ in range(settings.repeats):
            if settings.holdout:
                yield _splits(_held_out(strata, scheme.groups, settings.holdout, random), [1])
            elif scheme.groups is not None:
                yield _splits(_grouped(strata, scheme.groups, settings.folds, random), range(settings.folds))
            elif settings.scheme == "plain":
                yield _splits(_plain(len(truth), settings.folds, random), range(settings.folds))
            else:
                yield _splits(_stratified(strata, settings.folds, random), range(settings.folds))


def _splits(parts: Array, validated: Sequence[int]) -> list[Split]:
    return [(np.flatnonzero(parts != part), np.flatnonzero(parts == part)) for part in validated]


def _strata(settings: Settings, truth: Truth) -> Array:
    """(row,): classes, combinations of classes, or bins of the first target, numbered in order of appearance."""
    if settings.scheme in ("plain", "group"):
        return np.zeros(len(truth), dtype=np.intp)
    values = truth.labels[:, 0]
    if not truth.classes:
        bins = max(min(_BINS, len(truth) // settings.folds), 1)
        values = np.searchsorted(np.quantile(values, np.arange(1, bins) / bins), values)
    elif len(truth.targets) > 1:
        values = np.unique(truth.labels, axis=0, return_inverse=True)[1].ravel()
    return np.asarray(pd.factorize(values)[0])


def _plain(rows: int, count: int, random: np.random.RandomState) -> Array:
    """(row,) fold numbers, as scikit-learn's shuffled KFold gives them, without the second that it takes to import."""
    parts = np.empty(rows, dtype=np.intp)
    parts[random.permutation(rows)] = np.sort(np.arange(rows) % count)
    return parts


def _stratified(strata: Array, count: int, random: np.random.RandomState) -> Array:
    """As scikit-learn's shuffled StratifiedKFold, but classes may have any number of rows."""
    parts = np.empty(len(strata), dtype=np.intp)
    dealt = 0
    for rows in np.split(np.argsort(strata, kind="stable"), np.cumsum(np.bincount(strata))[:-1]):
        parts[rows] = random.permutation(np.sort(np.arange(dealt, dealt + len(rows)) % count))
        dealt += len(rows)
    return parts


def _group_strata(strata: Array, groups: Array) -> tuple[Array, Array]:
    """(row,) groups numbered from 0, and (group,) the rarest stratum in each, as a rank: 0 is the rarest of all."""
    groups = pd.factorize(groups)[0]
    rarity = np.argsort(np.argsort(np.bincount(strata), kind="stable"))
    return groups, pd.Series(rarity[strata]).groupby(groups).min().to_numpy()


def _grouped(strata: Array, groups: Array, count: int, random: np.random.RandomState) -> Array:
    """Stratum by stratum, and roughly the largest first, each group joins the fold that has least of its stratum."""
    groups, rarest = _group_strata(strata, groups)
    sizes = np.bincount(groups)
    ranks = np.argsort(np.argsort(np.bincount(strata), kind="stable"))[strata]
    shares = np.bincount(groups, ranks == rarest[groups]).tolist()
    order = np.lexsort((-sizes * random.uniform(0.7, 1.3, len(sizes)), rarest))
    parts = np.empty(len(sizes), dtype=np.intp)
    loads, stratum = [[0.0, 0, fold] for fold in range(count)], -1
    for group, own, size in zip(order.tolist(), rarest[order].tolist(), sizes[order].tolist(), strict=True):
        if own != stratum:
            loads, stratum = [[0.0, rows, fold] for _, rows, fold in loads], own
        lightest = min(loads)
        parts[group] = lightest[2]
        lightest[0] += shares[group]
        lightest[1] += size
    return np.asarray(parts[groups])


def _held_out(strata: Array, groups: Array | None, share: float, random: np.random.RandomState) -> Array:
    """(row,): 1 for a `share` of the rows or groups, spread evenly over the strata."""
    groups, rarest = _group_strata(strata, np.arange(len(strata)) if groups is None else groups)
    order = np.lexsort((random.permutation(len(rarest)), rarest))
    held = np.empty(len(rarest), dtype=np.intp)
    held[order] = np.diff(np.floor(np.arange(len(rarest) + 1) * share + 0.5))
    return np.asarray(held[groups])


def _time_splits(settings: Settings, times: Array, scheme: Scheme) -> list[Split]:
    if settings.holdout:
        start = np.sort(times)[min(round(len(times) * (1 - settings.holdout)), len(times) - 1)]
        return _given_splits(np.where(times >= start, 0, -1), scheme)
    splits = [(fit, valid) for fit, valid in forward_splits(times, settings.folds, scheme.gap) if len(fit)]
    if not splits:
        raise UserError(f"No rows come early enough in {settings.time!r} to fit on. Check --time and `gap`.")
    return splits


def _given_splits(parts: Array, scheme: Scheme) -> list[Split]:
    splits = _splits(parts, np.unique(parts[parts >= 0]).tolist())
    if not splits:
        raise UserError("The given folds validate no row. Number them from 0; -1 or an empty cell is only fitted on.")
    splits, times = [(allowed_rows(scheme, fit, valid), valid) for fit, valid in splits], scheme.times
    if times is None:
        return splits
    splits.sort(key=lambda split: times[split[1]].min())
    return [split for split in splits if len(split[0])] or splits


def fold_numbers(cells: Cells) -> Array:
    """(row,): folds numbered from 0 in sorted order, and -1 for rows that are only fitted on."""
    numbers, odd = to_numbers(cells)
    if odd.any():
        text = as_text(cells)
        codes, names = encoded(text)
        ranks = np.argsort(np.argsort(names.to_pylist()))
        return np.asarray(np.where(flags(text.is_valid()) & ~says_missing(text), ranks[codes], -1))
    return np.asarray(pd.factorize(np.where(numbers >= 0, numbers, np.nan), sort=True)[0])
