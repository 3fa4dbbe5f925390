"""A graph's first convolution in a form that is quick in 8 bits.

Integer kernels read four channels at a time. With three, ONNX Runtime's is slower than in fp32.
"""

import numpy as np
import onnx
from onnx.helper import get_attribute_value, make_node
from onnx.numpy_helper import from_array, to_array

_TO_PLANES, _TO_PIXELS = [0, 3, 1, 2], [0, 2, 3, 1]


def with_wide_stem(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return an equal graph, in which a stem of stride 2 reads four pixels as one of 12 channels.

    It then writes two pixels as one. The width of its input must be a multiple of 4. A graph with
    another kind of stem stays as it is.
    """
    result = onnx.ModelProto()
    result.CopyFrom(model)
    nodes, tensors = list(result.graph.node), {t.name: t for t in result.graph.initializer}
    conv = next(node for node in nodes if node.op_type == "Conv")
    source = next(node for node in nodes if conv.input[0] in node.output)
    side = _attributes(conv)["kernel_shape"][0]
    pad = side // 2
    usual = {"kernel_shape": [side] * 2, "strides": [2, 2], "pads": [pad] * 4}
    if not (
        side in (3, 5, 7)
        and _attributes(conv) == usual | {"dilations": [1, 1], "group": 1}
        and _attributes(source) == {"perm": _TO_PLANES}
        and len(conv.input) == 3
        and tensors.keys() >= set(conv.input[1:])
    ):
        return model
    weight, bias = (to_array(tensors[name]) for name in conv.input[1:])
    kernel = _for_groups_of_four(weight)
    constants = {
        "stem/weight": kernel,
        "stem/bias": np.tile(bias, 2),
        "stem/wide": np.array([0, 0, -1, 12]),
        "stem/narrow": np.array([0, 0, -1, len(bias)]),
    }
    result.graph.initializer.extend(from_array(value, name) for name, value in constants.items())
    # The quantiser merges a ReLU only into a convolution that lies right before it.
    readers = [node for node in nodes if conv.output[0] in node.input]
    replaced = [conv, *(readers if [node.op_type for node in readers] == ["Relu"] else [])]
    window = {"strides": [2, 1], "pads": [pad, 1, pad, kernel.shape[3] - 2]}
    steps: list[tuple[str, list[str], dict]] = [
        ("Reshape", ["stem/wide"], {}),
        ("Transpose", [], {"perm": _TO_PLANES}),
        ("Conv", ["stem/weight", "stem/bias"], window),
        *((node.op_type, [], {}) for node in replaced[1:]),
        ("Transpose", [], {"perm": _TO_PIXELS}),
        ("Reshape", ["stem/narrow"], {}),
        ("Transpose", [], {"perm": _TO_PLANES}),
    ]
    names = [source.input[0], *(f"stem/{i}" for i in range(1, len(steps))), replaced[-1].output[0]]
    place = nodes.index(conv)
    nodes[place:place] = [
        make_node(kind, [names[i], *inputs], [names[i + 1]], f"stem/{kind}_{i}", **attributes)
        for i, (kind, inputs, attributes) in enumerate(steps)
    ]
    nodes = [node for node in nodes if node not in replaced]
    for name in set(conv.input[1:]).difference(*(node.input for node in nodes)):
        result.graph.initializer.remove(tensors[name])
    del result.graph.node[:]
    result.graph.node.extend(nodes)
    return result


def _for_groups_of_four(weight: np.ndarray) -> np.ndarray:
    """Turn (C, 3, K, K) weights into (2 * C, 12, K, G), which start at the group to the left."""
    channels, _, side, _ = weight.shape
    first = 4 - side // 2
    groups = -(-(first + 2 + side) // 4)
    spread = np.zeros((2, channels, 3, side, 4 * groups), weight.dtype)
    for pixel in range(2):
        spread[pixel, ..., first + 2 * pixel :][..., :side] = weight
    by_group = spread.reshape(2 * channels, 3, side, groups, 4).transpose(0, 4, 1, 2, 3)
    return by_group.reshape(2 * channels, 12, side, groups)


def _attributes(node: onnx.NodeProto) -> dict:
    return {each.name: get_attribute_value(each) for each in node.attribute}
