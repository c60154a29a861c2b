"""A `lazy import` in the user's code is followed, cached and shipped like any other."""

import sys

import numpy as np
import pytest
from tables import competition, regression

from oofstack import UserError

pytestmark = pytest.mark.skipif(sys.version_info < (3, 15), reason="there are no lazy imports")


def with_block(tmp_path, statement, expression):
    comp = competition(tmp_path, regression(200), models=["linear"])
    (comp.workspace / "tools").mkdir(parents=True)
    (comp.workspace / "tools" / "__init__.py").touch()
    (comp.workspace / "relay.py").write_text("lazy import not_installed\nlazy from tools.maths import factor\n")
    (comp.workspace / "blocks.py").write_text(
        f"{statement}\nfrom oofstack import block\n@block\ndef mine(rows):\n    return {{'a': {expression} * rows.x0}}"
    )
    return comp


@pytest.mark.parametrize(
    ("statement", "expression"),
    [
        ("lazy from tools.maths import factor", "factor()"),
        ("lazy from tools.maths import factor", "globals()['factor']()"),
        ("lazy import tools.maths", "tools.maths.factor()"),
        ("lazy import relay", "relay.factor()"),
        ("lazy import relay, xml.dom.minidom", "relay.factor() * xml.dom.minidom.Node.ELEMENT_NODE"),
    ],
)
def test_an_edit_behind_a_lazy_import_recomputes_and_nothing_else_does(tmp_path, statement, expression):
    comp = with_block(tmp_path, statement, expression)
    for factor in (2, 3):
        (comp.workspace / "tools" / "maths.py").write_text(f"def factor():\n    return {factor}\n")
        assert "mine" in comp.run()["computed"]["blocks"]
        assert comp.train()["computed"]["blocks"] == []
        np.testing.assert_allclose(comp.features("mine").test["a"], factor * regression(200)["x0"][100:])


def test_a_lazy_import_that_fails_is_named(tmp_path):
    with pytest.raises(UserError, match="No module named 'not_installed'"):
        with_block(tmp_path, "lazy import not_installed", "not_installed.K").run()
