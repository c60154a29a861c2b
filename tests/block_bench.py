"""A small table of every kind of column, and the real feature graph with its steps run in this process."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from oofstack.competition.contest import Contest, open_contest
from oofstack.competition.settings import make_settings
from oofstack.competition.steps import Part, map_leaves
from oofstack.competition.store import Store
from oofstack.features.frames import given
from oofstack.features.graph import FeatureGraph, RowSet
from oofstack.features.registry import Registry
from oofstack.models.probe import probe

WORDS = ["Great", "poor", "fit", "colour", "too", "small", "love", "it!", "fabric", "größe", "size", "10"]


def table(count, seed):
    random = np.random.default_rng(seed)
    when = pd.Timestamp("2021-11-01") + pd.to_timedelta(np.sort(random.integers(150, size=count)), unit="D")
    rows = pd.DataFrame(
        {
            "id": np.arange(count),
            "size, cm": random.normal(50, 10, count).round(2),
            "age<30": random.exponential(2, count),
            "rooms": random.integers(6, size=count).astype(float),
            "city": random.choice(["Oslo", "Rome", "São Paulo", "Lima"], count),
            "x y": random.choice(list("abc"), count),
            "x_y": random.choice(list("de"), count),
            "cabin": [f"{random.choice(list('ABC'))}/{random.integers(30)}/{random.choice(list('PS'))}" for _ in when],
            "review": [" ".join(random.choice(WORDS, random.integers(3, 9))) for _ in when],
            "when": when,
            "born": when - pd.to_timedelta(random.integers(10**6, size=count), unit="min"),
        }
    )
    for name in ("size, cm", "city", "cabin", "review", "born"):
        rows[name] = rows[name].mask(random.random(count) < 0.08)
    return rows


def target(rows, task):
    """The label columns, and the settings that go with them."""
    signal = (
        rows["size, cm"].fillna(50) / 10 + (rows["city"] == "Rome") + np.random.default_rng(2).normal(size=len(rows))
    )
    level = pd.qcut(signal, 3, labels=False)
    if task == "several":
        return pd.DataFrame({"y": signal, "z": -(signal**2)}), {"target": ["y", "z"], "task": "regression"}
    if task == "ranking":
        return pd.DataFrame({"y": level}), {"target": "y", "task": task, "query": "search", "metric": "ndcg"}
    labels = {"binary": (signal > signal.median()).astype(int), "regression": signal}.get(task, level)
    return pd.DataFrame({"y": labels}), {"target": "y", "task": task}


@dataclass
class Bench:
    contest: Contest
    store: Store
    entries: dict
    own: dict = field(default_factory=dict)
    graph: FeatureGraph = None
    results: dict = field(default_factory=dict)

    def __post_init__(self):
        self.graph = FeatureGraph(self.contest, self.store, Registry(self.own, self.entries), probe)

    @classmethod
    def open(cls, folder, frames, entries, **settings):
        store = Store(folder / "store")
        settings = make_settings({"id": "id", **settings})
        return cls(open_contest(settings, store, workspace=folder, frames=frames), store, entries)

    def with_contest(self, **changes):
        return replace(self, contest=replace(self.contest, **changes), results={})

    def get(self, source):
        if not isinstance(source, Part):
            return self.store.get(source)
        step = source.step
        if step not in self.results:
            parts = step.function(**map_leaves(self.get, step.inputs), **step.params)
            self.results[step] = {name: self.store.put(value) for name, value in parts.items()}
        return self.store.get(self.results[step][source.name])

    def values(self, name, fold, rows):
        """A block's columns for "train", "test" or a frame of new rows."""
        rows = getattr(self.graph, rows) if isinstance(rows, str) else RowSet("new", self.store.put(rows))
        return self.get(self.graph.values(name, fold, rows))

    def given(self, name):
        """The training rows as the block gets them."""
        block = self.graph.registry[name]
        upstream = {other: self.values(other, self.contest.plan.refit, "train") for other in block.needs}
        return given(block, self.store.get(self.contest.train), upstream, self.contest.kinds)
