import json

import numpy as np
import pytest
from support import FAMILIES, ROOT

from mmdet_matrixnets import Detector

FOLDER = ROOT / "tests/data/released"


@pytest.mark.parametrize("name", FAMILIES)
def test_a_checkpoint_of_format_1_finds_what_it_found_then(name):
    expected = json.loads((FOLDER / "expected.json").read_text())[name]
    found = Detector(FOLDER / f"{name}.pth", device="cpu")(FOLDER / "scene.png")[:5]
    assert found.names == expected["names"]
    np.testing.assert_allclose(found.scores, expected["scores"], atol=2e-6)
    np.testing.assert_allclose(found.boxes, expected["boxes"], atol=2e-3)
