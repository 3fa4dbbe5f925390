"""The layers that the automatic recipe chooses."""

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mmdet_matrixnets.matrix import MatrixLayout
from mmdet_matrixnets.recipes.geometry import choose_layers, prune_layers

HEIGHTS, WIDTHS = (st.floats(1, most).map(lambda power: 2**power) for most in (11, 13))
REACH = 16  # From a cell to a side of its box, in cells.


@settings(max_examples=300)
@given(st.lists(st.tuples(HEIGHTS, WIDTHS, st.sampled_from([1, 5, 900])), min_size=1, max_size=5))
def test_every_box_is_offered_to_a_layer_that_can_reach_its_ends(kinds):
    sizes = np.repeat([kind[:2] for kind in kinds], [kind[2] for kind in kinds], 0)
    layout = MatrixLayout(prune_layers(choose_layers(sizes / 24), sizes))
    strides = np.array(layout.strides)[layout.nearest(torch.tensor(sizes), 4)]
    assert (sizes[:, None] / 2 <= REACH * strides).all(2).any(1).all()
