"""The reference throughout is the same network, run on the whole image."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mmdet.models import DetDataPreprocessor
from support import ALIGNED, DEVICES, FAMILIES, build_model, sample, tiny
from torch import nn
from torch.testing import assert_close

from mmdet_matrixnets.errors import InputError
from mmdet_matrixnets.models.streaming import LargeImage, join, limit_whole_inputs

LONG_LAYERS = [(1, 1), (2, 2), (3, 3), (5, 5), (1, 7), (2, 3), (6, 1)]
LIGHT = {"model.backbone.init_cfg": None, "model.layout.layers": LONG_LAYERS}


class Toy(nn.Module):
    memory_format = torch.channels_last

    def __init__(self, *blocks):
        super().__init__()
        self.blocks = nn.ModuleList(blocks)
        self.data_preprocessor = DetDataPreprocessor(mean=[99] * 3, std=[60] * 3)

    def maps(self, x):
        return [x := block(x) for block in self.blocks]


def noise(*shape):
    return torch.randint(256, (3, *shape), dtype=torch.uint8)


def lively(model):
    """Give a new model weights under which every layer's output depends on the picture."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = None
            nn.init.uniform_(module.weight, 0.5, 1)
    with torch.no_grad():
        model.train().extract_feat(torch.randn(4, 3, 256, 256))
    return model.eval()


def predict_in_bands(model, pixels, band_pixels):
    with torch.no_grad():
        image = LargeImage(model, pixels, band_pixels)
        return model.predict_large(image, sample(pixels.shape[1:])).pred_instances


def predict_whole(model, pixels):
    with torch.no_grad():
        data = {"inputs": [pixels], "data_samples": [sample(pixels.shape[1:])]}
        return model.test_step(data)[0].pred_instances


@pytest.fixture(scope="module")
def light():
    torch.manual_seed(0)
    return lively(build_model("xaligned_mnv4_x19", LIGHT))


convolutions = st.builds(
    lambda reach, stride, gap: nn.Conv2d(3, 3, 2 * reach + 1, stride, reach * gap, gap),
    st.integers(0, 3),
    st.tuples(st.integers(1, 2), st.integers(1, 2)),
    st.integers(1, 2),
)
others = st.sampled_from([nn.MaxPool2d(3, 2, 1), nn.Upsample(scale_factor=2, mode="bilinear")])


@given(
    st.lists(convolutions | others, min_size=1, max_size=4),
    st.tuples(st.integers(1, 150), st.integers(1, 150)),
    st.integers(1, 3000),
)
@torch.no_grad()
def test_any_chain_of_blocks_gives_the_whole_images_maps(blocks, shape, band_pixels):
    model = Toy(*blocks)
    image = LargeImage(model, noise(*shape), band_pixels)
    assert_close(join(image.stream(model.maps)), model.maps(image.whole()))


@settings(max_examples=6)
@given(st.integers(20, 200), st.integers(300, 1500), st.booleans(), st.integers(1, 60_000))
@torch.no_grad()
def test_the_light_models_matrix_is_the_same_at_any_band_size(light, short, long, is_tall, size):
    model = light
    image = LargeImage(model, noise(*(long, short) if is_tall else (short, long)), size)
    assert_close(model.extract_feat(image), model.extract_feat(image.whole()), atol=1e-3, rtol=0)


@torch.no_grad()
def test_no_band_holds_much_more_than_was_asked_for(light):
    model, seen = light, []
    stem = next(module for module in model.backbone.modules() if isinstance(module, nn.Conv2d))
    with stem.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0, 0].numel())):
        predict_in_bands(model, noise(2000, 256), band_pixels=64 * 256)
    assert max(seen) <= 256 * 256


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", [ALIGNED, "masks", *FAMILIES])
def test_detections_are_those_of_the_whole_image(name, device, monkeypatch):
    monkeypatch.delattr(LargeImage, "whole")
    torch.manual_seed(0)
    options = tiny(ALIGNED if name == "masks" else name, num_classes=2)
    if name == "masks":
        head = {"type": "FCNMaskHead", "in_channels": 8, "conv_out_channels": 8, "num_classes": 2}
        options |= {"model.type": "MatrixMaskDetector", "model.mask_head": head}
    model = lively(build_model(ALIGNED if name == "masks" else name, options)).to(device)
    # GroupNorm sees windows, so it gives the same only while the image fits into one.
    pixels = noise(200, 500)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        found, expected = predict_in_bands(model, pixels, 1), predict_whole(model, pixels)
    assert len(found) == len(expected) > 5
    assert_close(found.scores, expected.scores, atol=1e-6, rtol=1e-3)
    # Boxes of nearly equal score may change places.
    gaps, twins = torch.cdist(found.bboxes[:5], expected.bboxes, p=torch.inf).min(1)
    assert gaps.max() < 0.05
    if "masks" in expected:
        assert (found.masks[:5] != expected.masks[twins]).float().mean() < 1e-4


@torch.no_grad()
def test_a_transformer_sees_the_same_windows_in_bands():
    options = LIGHT | {
        "model.backbone.name": "test_vit",
        "model.backbone.blocks": [1],
        "model.backbone.window": 96,
        "model.backbone.detail.init_cfg": None,
        "model.neck.pyramid.in_channels": [128, 64, 64],
    }
    model = lively(build_model("xaligned_dinov2s_x19", options))
    image = LargeImage(model, noise(150, 420), 1)
    assert len(list(image.stream(model.extract_feat))) > len(LONG_LAYERS)
    assert_close(model.extract_feat(image), model.extract_feat(image.whole()), atol=1e-3, rtol=0)


@torch.no_grad()
def test_a_norm_over_space_sees_no_more_than_a_crop():
    model, pixels = Toy(nn.GroupNorm(1, 3)), noise(1100, 1100)
    changed = pixels.clone()
    changed[:, 520:] = changed[:, :, 520:] = 0
    (first,), (second,) = (join(LargeImage(model, x).stream(model.maps)) for x in (pixels, changed))
    assert_close(first[..., :512, :512], second[..., :512, :512])
    assert_close(first[..., :512, :512].std(), torch.tensor(1.0), atol=0.01, rtol=0)


@torch.no_grad()
def test_a_step_in_place_leaves_an_earlier_readers_rows_alone():
    model = Toy(nn.Conv2d(3, 3, 7, padding=3), nn.LeakyReLU(0.5, inplace=True))

    def network(x):
        return [model.blocks[0](x) + model.blocks[1](x)]

    image = LargeImage(model, noise(300, 20), 1)
    assert_close(join(image.stream(network)), network(image.whole()))


@torch.no_grad()
def test_a_network_that_cannot_go_in_bands_goes_whole_up_to_a_limit():
    model = Toy(nn.Conv2d(3, 3, 3, padding=1))

    def network(x):
        return model.maps(x.flip(2))

    image = LargeImage(model, noise(300, 20), 1)
    assert_close(join(image.stream(network)), network(image.whole()))
    with pytest.raises(InputError, match="limit of 40 megapixels"):
        LargeImage(model, noise(1, 1).expand(3, 7000, 7000)).stream(network)


def test_a_stock_detector_refuses_what_it_cannot_take_whole():
    model = build_model("mmdet::gfl/gfl_r50_fpn_1x_coco.py", {"model.backbone.init_cfg": None})
    limit_whole_inputs(model)
    batch = {"inputs": [noise(1, 1).expand(3, 7000, 7000)], "data_samples": [None]}
    with pytest.raises(InputError, match="7000 x 7000 passes this model's limit of 40"):
        model.test_step(batch)


def test_a_larger_image_may_have_more_detections():
    options = tiny(ALIGNED, 2) | {"model.test_cfg.max_per_img": 10}
    model = build_model(ALIGNED, options).eval()
    assert len(predict_whole(model, noise(1024, 4096))) == 20
    assert len(predict_whole(model, noise(256, 256))) == 10
