from itertools import product
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from mmdet_matrixnets.compat import matmul
from mmdet_matrixnets.models.layers import CellGrid, Tower, flatten_cells, read_towers
from mmdet_matrixnets.models.layers.packed_norm import group_norm_by_layer
from mmdet_matrixnets.models.layers.packing import packing_of
from mmdet_matrixnets.models.layers.tower import HoldingMaps, Windows
from mmdet_matrixnets.models.layers.winograd import convolve_tiles, cover, suits_tiles

LOCAL = [None, {"type": "CellNorm"}]
GLOBAL = [{"type": "GN", "num_groups": 2}, {"type": "BN"}]
RELU = {"type": "ReLU"}
shapes = st.lists(st.tuples(st.integers(1, 14), st.integers(1, 14)), min_size=1, max_size=3)


def make(shapes, depth=4, norm_cfg=None):
    tower = Tower.build(3, 4, 2, depth, len(shapes), norm_cfg, RELU).double()
    for parameter in tower.parameters():
        torch.nn.init.normal_(parameter, std=0.4)  # Biases too: they leak into any wrong padding.
    maps = [torch.randn(2, 3, *shape, dtype=torch.double, requires_grad=True) for shape in shapes]
    return tower, maps, CellGrid.of(maps, ((8, 8),) * len(shapes))


@settings(max_examples=60)
@given(shapes, st.integers(0, 4), st.sampled_from([None, {"type": "CellNorm"}]), st.data())
def test_windows_equal_dense_towers_in_outputs_and_gradients(shapes, depth, norm_cfg, data):
    tower, maps, grid = make(shapes, depth, norm_cfg)
    layer = st.integers(0, len(shapes) - 1)
    places = []
    for index in data.draw(st.lists(layer, min_size=1, max_size=6)):
        height, width = shapes[index]
        y = data.draw(st.sampled_from([0, height - 1]) | st.integers(0, height - 1))
        x = data.draw(st.sampled_from([0, width - 1]) | st.integers(0, width - 1))
        places.append((data.draw(st.integers(0, 1)), index, x, y))
    table = torch.tensor(places)
    cells = grid.number(table[:, 0], table[:, 1], table[:, 2:])

    windows = Windows(grid, 2, cells, depth + 1)
    windowed = windows.run(tower, flatten_cells(maps)[windows.inputs])
    outputs = tower(maps)
    dense = torch.stack([outputs[index][image, :, y, x] for image, index, x, y in places])
    assert_close(windowed, dense)
    upstream, inputs = torch.randn_like(dense), [*maps, *tower.parameters()]
    assert_close(
        torch.autograd.grad(windowed, inputs, upstream),
        torch.autograd.grad(dense, inputs, upstream, materialize_grads=True),
    )


@settings(max_examples=30)
@given(shapes)
def test_tiles_equal_a_plain_convolution_in_outputs_and_gradients(shapes):
    tower, maps, grid = make([*shapes, (60, 45)], depth=0)  # More tiles than one chunk holds.
    tiled = convolve_tiles(tower.output, flatten_cells(maps), cover(grid, 2))
    plain = [tower.output(x) for x in maps]
    assert_close(grid.unflatten(tiled), plain)
    upstream, inputs = torch.randn_like(tiled), [*maps, *tower.parameters()]
    assert_close(
        torch.autograd.grad(tiled, inputs, upstream),
        torch.autograd.grad(flatten_cells(plain), inputs, upstream),
    )


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")
@settings(max_examples=40)
@given(st.sampled_from([(), (3,)]), *[st.integers(1, 40)] * 3, st.booleans(), st.booleans())
def test_onednn_multiplies_as_pytorch_does(stack, rows, inner, columns, flips_a, flips_b):
    a, b = torch.randn(*stack, rows, inner), torch.randn(*stack, inner, columns)
    a, b = (x.mT.contiguous().mT if flips else x for x, flips in [(a, flips_a), (b, flips_b)])
    with mock.patch.object(matmul, "_ONEDNN_IS_FASTER", True), torch.no_grad():
        assert_close(matmul.matmul(a, b), (a.double() @ b.double()).float())


def test_a_wide_tiled_tower_keeps_the_precision_of_fp32():
    tower = Tower.build(128, 128, 3, 4, 2, {"type": "CellNorm"})
    maps = [torch.randn(1, 128, 13, 22), torch.randn(1, 128, 1, 3)]
    assert suits_tiles(tower.output, maps[0])
    tiled = tower.everywhere(maps, CellGrid.of(maps, ((8, 8),) * 2))
    exact = tower.double()([x.double() for x in maps])
    assert_close(tiled, exact, check_dtype=False, rtol=0, atol=3e-5)


@settings(max_examples=30)
@given(
    shapes,
    st.sampled_from([*product(["packed", "tiled"], LOCAL + GLOBAL[:1]), ("tiled", GLOBAL[1])]),
)
def test_all_layers_at_once_equal_one_by_one(shapes, case):
    route, norm_cfg = case
    tower, maps, grid = make(shapes, 2, norm_cfg)
    for block in tower.convs:
        block.activation.inplace = True
    ours, plain = flatten_cells(getattr(tower, route)(maps, grid)), flatten_cells(tower(maps))
    assert_close(ours, plain)
    upstream, inputs = torch.randn_like(ours), [*maps, *tower.parameters()]
    assert_close(*(torch.autograd.grad(y, inputs, upstream) for y in (ours, plain)))


def test_packed_group_norm_is_exact_far_from_zero_and_under_autocast():
    maps = [100 + torch.randn(2, 4, *shape).bfloat16() for shape in [(20, 30), (3, 1), (1, 1)]]
    packing, norm = packing_of(CellGrid.of(maps, ((8, 8),) * 3)), torch.nn.GroupNorm(2, 4)
    with torch.autocast("cpu"):
        ours = group_norm_by_layer(norm, packing.pack(flatten_cells(maps)), packing)
    exact = flatten_cells([norm.double()(x.double()) for x in maps])
    assert_close(packing.unpack(ours).double(), exact, rtol=0, atol=1e-4)


@settings(max_examples=30)
@given(shapes, st.data())
def test_leaving_out_unread_maps_changes_no_output_or_gradient(shapes, data):
    tower, maps, grid = make(shapes, 2, GLOBAL[0])
    cells = torch.tensor(data.draw(st.lists(st.integers(0, 2 * grid.size - 1), max_size=5))).long()
    ours, plain = HoldingMaps(grid, 2, cells).run(tower, maps), flatten_cells(tower(maps))[cells]
    assert_close(ours, plain)
    upstream, inputs = torch.randn_like(ours), [*maps, *tower.parameters()]
    gradients = (
        torch.autograd.grad(y, inputs, upstream, materialize_grads=True) for y in (ours, plain)
    )
    assert_close(*gradients)


def test_overlapping_windows_share_their_cells():
    _, _, grid = make([(30, 30)])
    cells = torch.tensor([15 * 30 + 15, 15 * 30 + 16, 15 * 30 + 16])
    assert Windows(grid, 2, cells, 5).counts == [9 * 10, 7 * 8, 5 * 6, 3 * 4, 2]


@pytest.mark.parametrize("count", [0, 3, 2000])
@pytest.mark.parametrize(
    "norm_cfg", [None, {"type": "GN", "num_groups": 2}, {"type": "BN"}], ids=str
)
def test_every_route_gives_the_dense_result(count, norm_cfg):
    tower, maps, grid = make([(30, 30), (15, 30)], norm_cfg=norm_cfg)
    cells = torch.randint(2 * grid.size, (count,))
    (output,) = read_towers([tower], maps, grid, cells)
    assert_close(output, flatten_cells(tower(maps))[cells].float())
    output.sum().backward()
    assert all(parameter.grad is not None for parameter in tower.parameters())
