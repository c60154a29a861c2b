import os
import subprocess
import sys
from functools import partial
from textwrap import dedent

import numpy as np
import pandas as pd
import pytest

from oofstack.competition import fingerprint as fingerprint_module
from oofstack.competition.fingerprint import fingerprint
from oofstack.competition.metrics import Metric
from oofstack.competition.usercode import forget_modules
from oofstack.features.block import Block

FILES = {
    "my_blocks.py": '''
        """Blocks."""
        import dataclasses, enum, functools, importlib, os, re, threading
        from pathlib import Path
        import numpy as np
        import my_helpers
        from my_helpers import Base, imported

        SCALE = 2.0
        LIMIT = 30
        WORDS = {"red", "green", "blue", "cyan"}
        WEIGHTS = np.array([1.0, 2.0])
        PATTERN = re.compile("a+")
        FILE = Path(__file__).parent / "x.csv"
        OTHER_FILE = os.path.join(os.path.dirname(__file__), "y.csv")
        LOCK = threading.Lock()

        def unrelated():
            return "unrelated"

        def helper(value):
            return value + 11

        def even(count):
            return count == 0 or odd(count - 1)

        def odd(count):
            return count != 0 and even(count - 12)

        def doubled(function):
            @functools.wraps(function)
            def wrapper(value):
                return function(value) * 13
            return wrapper

        @doubled
        def decorated(value):
            return value + 14

        @functools.lru_cache
        def remembered(value):
            return value + 15

        @functools.singledispatch
        def dispatched(value):
            return value

        @dispatched.register(int)
        def _(value):
            return value + 31

        def adder(amount):
            return lambda value: value + amount

        class Colour(enum.Enum):
            RED = 32

        @dataclasses.dataclass
        class Settings:
            depth: int = 33

        class Scaler(Base):
            """Scales."""
            factor = 16
            def apply(self, value):
                return super().apply(value) + 17
            @property
            def size(self):
                return 18
            @staticmethod
            def still():
                return 19

        closed = adder(20)
        RULES = {"first": lambda value: value + 21}
        BOUND = functools.partial(helper, value=22)
        VECTORISED = np.vectorize(lambda value: value + 34)
        SETTINGS = Settings(depth=35)

        def feature(rows, power=23, *, shift=24):
            """Makes a feature."""
            import my_late
            import my_package.inner as inner
            from my_package import other
            total = helper(rows) * SCALE + 25  # a comment
            if total and rows in {"one", "two", "three"}:
                total = [imported(item) for item in rows]
            rows.query("age > @LIMIT")
            return (
                total, even, decorated, remembered, dispatched, closed, Scaler(), Colour.RED, SETTINGS, RULES, BOUND,
                VECTORISED, WORDS, WEIGHTS, PATTERN, FILE, OTHER_FILE, LOCK,
                my_helpers.by_attribute(rows), my_late.late(), inner.deep(), other.beside(),
            )

        def by_getattr(name):
            return getattr(my_helpers, name)

        def by_globals(name):
            return globals()[name]

        def by_eval(name):
            return eval(name)

        def by_import_module(name):
            return importlib.import_module(name)
    ''',
    "my_helpers.py": """
        OFFSET = 40
        def imported(value):
            return value + 41 + OFFSET
        def by_attribute(value):
            return value + 42
        def unused():
            return 43
        class Base:
            def apply(self, value):
                return value + 44
    """,
    "my_late.py": "def late():\n    return 50\ndef idle():\n    return 51\n",
    "my_package/__init__.py": "",
    "my_package/inner.py": "def deep():\n    from .sibling import near\n    return near() + 60\n",
    "my_package/sibling.py": "def near():\n    return 61\n",
    "my_package/other.py": "def beside():\n    return 62\n",
}


def write(folder, old="", new=""):
    assert not old or sum(text.count(old) for text in FILES.values()) == 1
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(dedent(text.replace(old, new) if old else text))


@pytest.fixture
def key(tmp_path, monkeypatch):
    """The fingerprint of a function after an edit, loaded afresh from one and the same folder."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(old="", new="", function="feature", folder=tmp_path / "workspace"):
        write(folder, old, new)
        monkeypatch.syspath_prepend(folder)
        try:
            return fingerprint(getattr(__import__("my_blocks"), function))
        finally:
            forget_modules(lambda file: file.is_relative_to(tmp_path))

    return load


RECOMPUTES = {
    "own_constant": ("+ 25", "+ 26"),
    "own_operator": ("* SCALE", "/ SCALE"),
    "integer_to_equal_float": ("+ 25", "+ 25.0"),
    "set_literal": ('"three"', '"four"'),
    "default": ("power=23", "power=0"),
    "keyword_default": ("shift=24", "shift=0"),
    "helper": ("+ 11", "+ 0"),
    "mutually_recursive_helper": ("- 12", "- 1"),
    "decorator": ("* 13", "* 1"),
    "decorated_helper": ("+ 14", "+ 0"),
    "lru_cached_helper": ("+ 15", "+ 0"),
    "singledispatch_branch": ("+ 31", "+ 0"),
    "vectorised_helper": ("+ 34", "+ 0"),
    "class_attribute": ("= 16", "= 0"),
    "method": ("+ 17", "+ 0"),
    "property": ("return 18", "return 0"),
    "static_method": ("return 19", "return 0"),
    "base_class_in_another_module": ("+ 44", "+ 0"),
    "enum_value": ("= 32", "= 0"),
    "dataclass_instance": ("depth=35", "depth=0"),
    "closure": ("adder(20)", "adder(0)"),
    "function_in_a_dict": ("+ 21", "+ 0"),
    "partial_argument": ("value=22", "value=0"),
    "global_constant": ("SCALE = 2.0", "SCALE = 3.0"),
    "global_set": ('"cyan"', '"pink"'),
    "global_array": ("[1.0, 2.0]", "[1.0, 3.0]"),
    "global_pattern": ('"a+"', '"b+"'),
    "global_in_a_pandas_query": ("LIMIT = 30", "LIMIT = 0"),
    "file_name": ("x.csv", "z.csv"),
    "helper_imported_by_name": ("+ 41", "+ 0"),
    "constant_of_an_imported_helper": ("OFFSET = 40", "OFFSET = 0"),
    "helper_reached_by_attribute": ("+ 42", "+ 0"),
    "helper_imported_inside_the_function": ("return 50", "return 0"),
    "submodule_imported_under_another_name": ("+ 60", "+ 0"),
    "relative_import": ("return 61", "return 0"),
    "submodule_imported_from_its_package": ("return 62", "return 0"),
}
REUSES = {
    "comment": ("# a comment", "# another\n            # and one more"),
    "function_docstring": ("Makes a feature.", "Other\n            words."),
    "removed_docstring": ('"""Makes a feature."""', ""),
    "class_docstring": ("Scales.", "Other words."),
    "module_docstring": ("Blocks.", "Other words."),
    "quotes_and_spaces": ('{"one", "two", "three"}', "{ 'one','two','three', }"),
    "line_breaks": ("helper(rows) * SCALE + 25", "(helper(\nrows\n)\n* SCALE\n+ 25)".replace("\n", "\n        ")),
    "line_breaks_in_a_condition": ("total and rows in", "total \\\n                and rows \\\n                in"),
    "position_in_the_file": ("SCALE = 2.0", "\n\n        def added(): pass\n        SCALE = 2.0"),
    "annotation": ("def helper(value):", "def helper(value: float) -> float:"),
    "unrelated_function": ('return "unrelated"', "return 0"),
    "unrelated_function_of_a_helper_module": ("return 43", "return 0"),
    "unrelated_function_of_a_module_imported_inside": ("return 51", "return 0"),
}


@pytest.mark.parametrize("edit", RECOMPUTES)
def test_edit_recomputes(key, edit):
    assert key() == key() != key(*RECOMPUTES[edit])


@pytest.mark.parametrize("edit", REUSES)
def test_edit_does_not_recompute(key, edit):
    assert key() == key(*REUSES[edit])


def test_moved_workspace_does_not_recompute(key, tmp_path):
    assert key() == key(folder=tmp_path / "some" / "other place")


@pytest.mark.parametrize(
    ("function", "old"),
    [
        ("by_getattr", "return 43"),
        ("by_globals", 'return "unrelated"'),
        ("by_eval", 'return "unrelated"'),
        ("by_import_module", "return 51"),
    ],
)
def test_any_edit_to_a_module_read_by_a_computed_name_recomputes(key, function, old):
    assert key(function=function) == key(function=function) != key(old, "return 0", function)


def defined(source, **namespace):
    exec(dedent(source), namespace)
    return fingerprint(namespace["feature"])


@pytest.mark.parametrize("namespace", [{}, {"__name__": "__main__"}, {"__name__": "never_imported"}])
def test_edited_helper_with_no_source_file_recomputes(namespace):
    source = """
        class Helper:
            def value(self): return 1
        def feature(rows): return Helper().value()
    """
    assert defined(source, **namespace) == defined(source, **namespace)
    assert defined(source, **namespace) != defined(source.replace("1", "2"), **namespace)


def test_notebook_history_does_not_recompute():
    source = "def feature(name): return globals()[name]"
    assert defined(source, In=["a"], _i1="a", _=1) == defined(source, In=["a", "b"], _i1="a", _i2="b", _=2)


def test_line_moved_out_of_a_try_recomputes():
    source = "def feature(a, b):\n    {}\n        b()\n    except ValueError:\n        pass"
    assert defined(source.format("try:\n        a()")) != defined(source.format("a()\n    try:"))


def test_upgraded_library_recomputes_only_its_users(monkeypatch):
    sources = ["import numpy\ndef feature(rows): return numpy.log(rows)", "def feature(rows): return rows"]
    before = [defined(source) for source in sources]
    monkeypatch.setattr(np, "__version__", "99")
    assert [defined(source) == old for source, old in zip(sources, before, strict=True)] == [False, True]


def test_upgraded_library_imported_inside_the_function_recomputes(monkeypatch):
    source = "def feature(rows):\n    from lightgbm import train"
    before = defined(source)
    monkeypatch.setattr(fingerprint_module, "library_version", lambda name: "99")
    assert defined(source) != before


def test_value_that_cannot_be_read_always_recomputes():
    unreadable = (number for number in range(3))
    assert fingerprint(unreadable) != fingerprint(unreadable)


def test_code_too_large_to_follow_always_recomputes(monkeypatch):
    source = "def helper(): pass\ndef other(): pass\ndef feature(): return helper, other"
    assert defined(source) == defined(source)
    monkeypatch.setattr(fingerprint_module, "MAX_FUNCTIONS", 1)
    assert defined(source) != defined(source)


def test_same_in_every_process_and_loads_no_library(tmp_path):
    write(tmp_path)
    script = """
        import sys, my_blocks
        from oofstack.competition.fingerprint import fingerprint
        def late():
            import torch
        print(fingerprint([my_blocks.feature, {my_blocks.helper, my_blocks.odd, my_blocks.even, "a"}, late]))
        assert "torch" not in sys.modules
    """
    command = [sys.executable, "-c", dedent(script)]
    printed = {subprocess.check_output(command, cwd=tmp_path, env={**os.environ, "PYTHONHASHSEED": s}) for s in "12"}
    assert len(printed) == 1


def values():
    from sklearn.decomposition import PCA
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer, StandardScaler
    from sklearn.tree import DecisionTreeRegressor

    frame = pd.DataFrame({"a": [1, 2], "b": ["x", None]})
    loop = [1]
    loop.append(loop)
    times = pd.Series(pd.to_datetime(["2020-01-01"]))
    return [
        *(None, 1, 1.0, True, "1", b"1", [1], (1,), {1}, {1: 1}, [[1], 2], [[1, 2]], ["a", "b"], ["ab"], loop),
        *(np.zeros(4), np.zeros((2, 2)), np.zeros(4, dtype=np.int64), np.arange(5000), np.arange(5000) % 4999),
        *(np.ma.array([1], mask=[True]), np.ma.array([1], mask=[False]), np.array(["a"], dtype=object)),
        *(frame, frame[["b", "a"]], frame.iloc[::-1], frame.assign(b=["y", None]), frame.astype({"b": "category"})),
        *(pd.Series([2**60, None], dtype="Int64"), pd.Series([2**60 + 1, None], dtype="Int64")),
        *(times, times.dt.tz_localize("UTC"), times + pd.Timedelta(days=1), np.log, np.exp, "a".join, "b".join),
        *(PCA(2), PCA(3), make_pipeline(StandardScaler(), PCA(2)), make_pipeline(StandardScaler(), PCA(3))),
        *(FunctionTransformer(lambda rows: rows + 1), FunctionTransformer(lambda rows: rows + 2)),
        *(DecisionTreeRegressor(random_state=0).fit([[0], [1]], [0, label]) for label in (1, 2)),
        *(partial(round, ndigits=1), partial(round, ndigits=2)),
        *(Block("a", PCA), Block("a", PCA, params={"n_components": 2}), Block("a", PCA, scope="table")),
        *(Metric("m", lambda truth, answers, worth=worth: worth, "number", ()) for worth in (1, 2)),
    ]


def test_different_values_differ_and_equal_ones_agree():
    keys = [fingerprint(value) for value in values()]
    assert len(set(keys)) == len(keys)
    assert keys == [fingerprint(value) for value in values()]
