import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mmdet_matrixnets.matrix import MatrixLayout

sides = st.floats(0, math.log(5000)).map(math.exp)
listed = st.lists(st.tuples(st.integers(1, 6), st.integers(1, 6)), min_size=1, max_size=8)
layouts = st.builds(
    MatrixLayout,
    st.sampled_from([5, 13, 19, 25]) | listed,
    st.sampled_from([(24, 48), (16, 32), (30, 40), (10, 60)]),
    st.sampled_from([4, 8]),
)


def takers(layout, height, width):
    taken = layout.assign(torch.tensor([[height, width]]))[0]
    return {layer for layer, flag in zip(layout.layers, taken, strict=True) if flag}


def in_range(side, index, opened=False):
    """The authors' ranges, with the last one open."""
    low, high = [(0, 48), (48, 96), (96, 192), (192, 384), (384, math.inf)][index - 1]
    return (opened or 0.8 * low <= side) and side <= 1.3 * high


@pytest.mark.parametrize("count", [5, 13, 19, 25])
def test_a_band_has_that_many_layers(count):
    assert len(MatrixLayout(count)) == count


def test_order_and_strides():
    layout = MatrixLayout(19)
    assert layout.layers[:5] == ((1, 1), (2, 1), (3, 1), (1, 2), (2, 2))
    assert dict(zip(layout.layers, layout.strides, strict=True))[2, 4] == (16, 64)
    assert MatrixLayout([[2, 1], [1, 1]], base_stride=4).strides == ((4, 4), (8, 4))


@given(sides, sides)
def test_19_layers_follow_the_authors_ranges(height, width):
    layout = MatrixLayout(19)
    expected = {
        (row, column)
        for row, column in layout.layers
        if in_range(height, row, (row, column) in [(2, 4), (3, 5)])
        and in_range(width, column, (row, column) in [(4, 2), (5, 3)])
    }
    assert takers(layout, height, width) == expected


@given(sides, sides)
def test_the_diagonal_sorts_by_the_longer_side(height, width):
    expected = {(i, i) for i in range(1, 6) if in_range(max(height, width), i)}
    assert takers(MatrixLayout(5), height, width) == expected


def test_a_box_in_a_gap_goes_to_the_nearest_layer():
    layout = MatrixLayout([(1, 1), (4, 4)])  # They end at 62.4 and start at 153.6.
    assert takers(layout, 90, 90) == {(1, 1)}
    assert takers(layout, 105, 105) == {(4, 4)}


@given(layouts)
def test_every_box_has_a_layer_whose_bounds_enclose_it(layout):
    sizes = torch.exp(torch.rand(2000, 2) * 13 - 1)
    taken = layout.assign(sizes)
    assert taken.any(1).all()
    box, layer = taken.nonzero(as_tuple=True)
    low, high = layout.size_bounds[layer].unbind(1)
    assert ((low <= sizes[box]) & (sizes[box] <= high)).all()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("layers", 11),
        ("layers", []),
        ("layers", [(0, 1)]),
        ("layers", [1, 2]),
        ("base_range", (48, 24)),
        ("slack", (1.3, 0.8)),
        ("base_stride", 0),
    ],
)
def test_a_wrong_argument_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        MatrixLayout(**{name: value})


def test_bounds_are_the_widened_ranges():
    layout = MatrixLayout(19)
    bounds = dict(zip(layout.layers, layout.size_bounds.flatten(1).tolist(), strict=True))
    assert bounds[3, 3] == pytest.approx([76.8, 76.8, 249.6, 249.6])
    assert bounds[5, 3] == pytest.approx([307.2, 0, math.inf, 249.6])
