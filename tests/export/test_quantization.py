import numpy as np
import onnx
import pytest
import torch
from onnxruntime import InferenceSession
from torch.nn import Conv2d, ReLU, Sequential

from mmdet_matrixnets.export.quantization import in_8_bits
from mmdet_matrixnets.export.tracing import trace


@pytest.mark.parametrize(("skipped", "rounded"), [(0, [5, 6, 7]), (2, [7])])
def test_the_skipped_convolutions_and_the_last_stay_in_fp32(skipped, rounded):
    layers = [layer for width in (4, 5, 6) for layer in (Conv2d(width, width + 1, 3), ReLU())]
    network, pixels = Sequential(*layers, Conv2d(7, 8, 1)), torch.randn(1, 4, 16, 16)
    feed = {"pixels": pixels.numpy()}
    model = in_8_bits(trace(network, {"pixels": pixels}, ["map"]), [feed], skipped)

    weights = [each for each in model.graph.initializer if len(each.dims) == 4]
    widths = [each.dims[0] for each in weights if each.data_type == onnx.TensorProto.INT8]
    assert sorted(widths) == rounded
    (found,) = InferenceSession(model.SerializeToString()).run(None, feed)
    np.testing.assert_allclose(found, network(pixels).detach(), atol=0.03)
