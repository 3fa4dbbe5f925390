"""Reading configs on any release of MMEngine."""

import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from support import SMALL

from mmdet_matrixnets.config import load_config


def test_a_config_loads_without_pkg_resources_and_leaves_none_behind(monkeypatch):
    expected = load_config(SMALL).to_dict()
    path = [folder for folder in sys.path if not Path(folder, "pkg_resources").exists()]
    monkeypatch.setattr(sys, "path", path.copy())
    monkeypatch.delitem(sys.modules, "pkg_resources", raising=False)

    assert load_config(SMALL).to_dict() == expected
    assert sys.path == path
    assert find_spec("pkg_resources") is None


@pytest.mark.parametrize("base", [SMALL, f"xcornernet/{SMALL}.py"])
def test_a_config_inherits_a_shipped_one_by_name(tmp_path, base):
    path = tmp_path / "mine.py"
    path.write_text(f"_base_ = 'mmdet_matrixnets::{base}'\nmodel = dict(layout=dict(layers=13))")
    expected = load_config(SMALL)
    expected.model.layout.layers = 13
    assert load_config(path).to_dict() == expected.to_dict()
