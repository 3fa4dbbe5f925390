import ops_reference as reference
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from ops_cases import (
    DEGENERATE,
    DTYPES,
    ENORMOUS,
    NAN,
    NOT_FINITE,
    STRIDES,
    as_rois,
    assert_near,
    each_device,
    move,
    quick,
    regions,
    with_gradients,
)

from mmdet_matrixnets.ops import matrix_roi_align

LAYOUTS = {
    "contiguous": lambda t: t,
    "channels_last": lambda t: t.contiguous(memory_format=torch.channels_last),
    "cropped": lambda t: torch.nn.functional.pad(t, (1, 2, 3, 0))[..., 3:, 1:-2],
    "strided": lambda t: torch.stack([t, t], -1)[..., 0],
    "transposed": lambda t: t.mT.contiguous().mT,
}


def check(device, features, rois, layers, *options, layout="contiguous"):
    inputs = [[LAYOUTS[layout](f.to(device)) for f in features], *move([rois, layers], device)]
    results = with_gradients(matrix_roi_align, *inputs, *options)
    exact = [feature.double() for feature in features]
    assert_near(results, with_gradients(reference.matrix_roi_align, exact, rois, layers, *options))
    assert {result.dtype for result in results} == {features[0].dtype}
    assert results[0].is_contiguous()
    return results


@each_device
def test_a_ramp_gives_the_centres_of_the_bins(device):
    """Cells hold the pixel coordinates of their centres, at a stride of 4 down and 8 across."""
    y, x = torch.meshgrid(torch.arange(2.0, 64, 4), torch.arange(4.0, 64, 8), indexing="ij")
    inputs = move([[torch.stack([y, x])[None]], as_rois([[10, 20, 40, 40]])], device)
    output = matrix_roi_align(*inputs, torch.tensor([0], device=device), [(4, 8)], (2, 3))
    assert_near(output[0], torch.tensor([[[25] * 3, [35] * 3], [[15, 25, 35]] * 2]))


@each_device
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("sampling_ratio", [0, 2])
def test_values_and_gradients(device, dtype, layout, sampling_ratio):
    check(device, *regions(20, 43, dtype), STRIDES, (3, 5), sampling_ratio, layout=layout)


@each_device
@quick
@given(
    count=st.integers(0, 8),
    channels=st.integers(1, 70),
    seed=st.integers(0, 1000),
    strides=st.lists(st.tuples(st.floats(0.5, 40), st.floats(0.5, 40)), min_size=3, max_size=3),
    size=st.tuples(st.integers(1, 9), st.integers(1, 9)),
    sampling_ratio=st.sampled_from([0, 0, 1, 3, 11]),
    layout=st.sampled_from(list(LAYOUTS)),
)
def test_any_geometry(device, count, channels, seed, strides, size, sampling_ratio, layout):
    inputs = regions(count, channels, seed=seed)
    check(device, *inputs, strides, size, sampling_ratio, layout=layout)


@each_device
def test_gradcheck(device):
    features, rois, layers = move(regions(6, channels=2), device)
    assert torch.autograd.gradcheck(
        lambda *maps: matrix_roi_align(maps, rois, layers, [(16, 16), (16, 32), (32, 32)], (2, 3)),
        [feature[..., :4, :3].requires_grad_() for feature in features],
        nondet_tol=1e-12,
    )


@each_device
@pytest.mark.parametrize("layout", LAYOUTS)
def test_upstream_gradient_in_any_layout(device, layout):
    features, *inputs = move(regions(10, 40), device)
    output = matrix_roi_align([f.requires_grad_() for f in features], *inputs, STRIDES, 4)
    for grad in (LAYOUTS[layout](output.detach()), output.new_ones(()).expand_as(output)):
        strided, dense = (
            torch.autograd.grad(output, features, g, retain_graph=True)
            for g in (grad, grad.contiguous())
        )
        assert_near(strided, dense)


@each_device
def test_gradients_keep_each_maps_memory_format(device):
    features, *inputs = move(regions(10), device)
    features[1] = LAYOUTS["channels_last"](features[1])
    _, *grads = with_gradients(matrix_roi_align, features, *inputs, STRIDES, 2)
    assert [grad.stride() for grad in grads] == [feature.stride() for feature in features]


@each_device
@pytest.mark.usefixtures("deterministic")
def test_backward_repeats_bit_for_bit(device, set_threads):
    runs = []
    for threads in (1, 2, 5):
        set_threads(threads)
        runs.append(check(device, *regions(60, 70, torch.float32), STRIDES, (4, 3)))
    assert all(torch.equal(a, b) for run in runs for a, b in zip(run, runs[0], strict=True))


@each_device
@pytest.mark.parametrize("dtype", DTYPES[2:])
def test_half_precision_sums_in_float32(device, dtype):
    """4,096 gradients of 1 on one cell would stall at 256 or 2,048 in half precision."""
    feature = torch.ones(1, 8, 1, 1, dtype=dtype, device=device, requires_grad=True)
    rois = as_rois([[0, 0, 1, 1]] * 4096).to(device)
    matrix_roi_align([feature], rois, rois[:, 0].long(), [(1, 1)], 1).sum().backward()
    assert (feature.grad == 4096).all()


@each_device
def test_autocast_keeps_dtypes_and_promotes_a_mixture(device):
    features, rois, layers = move(regions(10, dtype=torch.bfloat16), device)
    expected = matrix_roi_align([f.float() for f in features], rois, layers, STRIDES, 3)
    with torch.autocast(device, torch.bfloat16):
        half = matrix_roi_align(features, rois, layers, STRIDES, 3)
        mixed = matrix_roi_align([features[0].float(), *features[1:]], rois, layers, STRIDES, 3)
    assert torch.equal(half, expected.bfloat16())
    assert torch.equal(mixed, expected)


@each_device
@pytest.mark.parametrize(("count", "channels", "images"), [(0, 4, 2), (0, 4, 0), (3, 0, 2)])
def test_empty_inputs(device, count, channels, images):
    output, *_ = check(device, *regions(count, channels, images=images), STRIDES, (2, 3))
    assert output.shape == (count, channels, 2, 3)


@each_device
def test_a_map_without_cells_gives_zeros(device):
    inputs = move([[torch.ones(1, 3, 0, 4)], as_rois([[0, 0, 9, 9]]), torch.tensor([0])], device)
    output, grad = with_gradients(matrix_roi_align, *inputs, [(4, 4)], 2)
    assert (output == 0).all()
    assert grad.shape == (1, 3, 0, 4)


@each_device
@pytest.mark.parametrize("sampling_ratio", [0, 2, 12])
def test_degenerate_distant_and_large_rois(device, sampling_ratio):
    boxes = [*DEGENERATE, [500, 500, 600, 600], [-9e3, -7e3, 8e3, 9e3], [-6, -6, 94, 70]]
    rois = as_rois(boxes, torch.float64)
    check(device, regions(0)[0], rois, torch.arange(len(rois)) % 3, STRIDES, (2, 3), sampling_ratio)


@each_device
@pytest.mark.parametrize("sampling_ratio", [0, 2])
def test_non_finite_and_enormous_rois_give_zeros(device, sampling_ratio):
    rois = as_rois(NOT_FINITE + ENORMOUS)
    inputs = move([regions(0, dtype=torch.float32)[0], rois, torch.arange(len(rois)) % 3], device)
    for result in with_gradients(matrix_roi_align, *inputs, STRIDES, 3, sampling_ratio):
        assert (result == 0).all()


@each_device
@pytest.mark.parametrize(
    ("image", "layer", "name"),
    [(2, 0, "rois"), (-1, 0, "rois"), (NAN, 0, "rois"), (0, 3, "layers"), (0, -1, "layers")],
)
def test_indices_out_of_range(device, image, layer, name):
    features, rois, layers = move(regions(4), device)
    expected = matrix_roi_align(features, rois, layers, STRIDES, 2)
    rois[1, 0], layers[1], expected[1] = image, layer, 0
    with pytest.raises(IndexError, match=name):
        matrix_roi_align(features, rois, layers, STRIDES, 2)
    unchecked = matrix_roi_align(features, rois, layers, STRIDES, 2, validate_indices=False)
    assert torch.equal(unchecked, expected)


@each_device
def test_offsets_beyond_32_bits(device):
    """The second image starts at element 2^32. On the CPU, the gap is never given any pages."""
    small, rois, layers = move(regions(8, dtype=torch.float16), device)
    try:
        storage = torch.empty(2**32 + small[0].numel(), dtype=torch.float16, device=device)
    except RuntimeError:
        pytest.skip("needs 8 GB of memory")
    far = storage.as_strided(small[0].shape, (2**32, *small[0].stride()[1:])).copy_(small[0])
    outputs = [matrix_roi_align([f], rois, layers * 0, [(4, 4)], 2) for f in (far, small[0])]
    assert torch.equal(*outputs)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("features", []),
        ("features", torch.zeros(1, 2, 4, 4)),
        ("features", [torch.zeros(2, 4, 4)]),
        ("features", [torch.zeros(1, 2, 4, 4), torch.zeros(1, 3, 4, 4)]),
        ("features", [torch.zeros(1, 2, 4, 4), torch.zeros(1, 2, 4, 4, device="meta")]),
        ("features", [torch.zeros(1, 2, 4, 4, dtype=torch.int32)]),
        ("rois", torch.zeros(4, 4)),
        ("rois", torch.zeros(4, 5, device="meta")),
        ("layers", torch.zeros(4)),
        ("layers", torch.zeros(3, dtype=torch.int64)),
        ("strides", [4, 8, 16]),
        ("strides", STRIDES[:2]),
        ("strides", [(4, 4), (4, 0), (8, 8)]),
        ("output_size", (2, 0)),
        ("output_size", (2, 2, 2)),
        ("sampling_ratio", -1),
    ],
)
def test_errors_name_the_argument(name, value):
    arguments = dict(zip(["features", "rois", "layers"], regions(4), strict=True))
    with pytest.raises((TypeError, ValueError), match=rf"^{name}(\[\d\])? must"):
        matrix_roi_align(**{**arguments, "strides": STRIDES, "output_size": 2, name: value})
