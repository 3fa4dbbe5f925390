"""Times matrix_roi_align against torchvision's roi_align, called once per layer."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import roi_align

from benchmarks import timing
from mmdet_matrixnets.matrix import MatrixLayout
from mmdet_matrixnets.ops import matrix_roi_align

IMAGE = (800, 1216)
ONE_LAYER = [(16, 16)]
NINETEEN_LAYERS = list(MatrixLayout(19, base_stride=4).strides)


class Case(NamedTuple):
    strides: list[tuple[int, int]]
    bins: int = 7
    rois: int = 512
    channels: int = 256
    images: int = 2
    sampling_ratio: int = 0
    channels_last: bool = False

    def __str__(self) -> str:
        layers = "1 layer" if len(self.strides) == 1 else f"{len(self.strides)} layers"
        changed = [
            name if value is True else f"{name}={value}"
            for name, default in list(self._field_defaults.items())[1:]
            if (value := getattr(self, name)) != default
        ]
        return ", ".join([layers, f"{self.bins} x {self.bins}", *changed])


TARGETS = [Case(strides, bins) for strides in (ONE_LAYER, NINETEEN_LAYERS) for bins in (7, 14)]
OTHERS = [
    Case(NINETEEN_LAYERS, channels_last=True),
    Case(NINETEEN_LAYERS, sampling_ratio=2),
    Case(NINETEEN_LAYERS, rois=16),
    Case(NINETEEN_LAYERS, rois=2000, images=1, channels=100),
    Case(ONE_LAYER, rois=8, channels=16),
]


def make_rois(case: Case) -> tuple[Tensor, Tensor]:
    """Returns boxes with log-uniform sides of 32 to 512 pixels, and the layer nearest to each."""
    sides = 32 * 16 ** torch.rand(case.rois, 2)
    corner = torch.rand(case.rois, 2) * (torch.tensor(IMAGE[::-1]) - sides)
    image = torch.randint(case.images, (case.rois, 1))
    # An RoI spans 14 to 28 cells of its layer, as in FPN.
    wanted = (sides.flip(1) / (14 * math.sqrt(2))).log2()
    layers = torch.cdist(wanted, torch.tensor(case.strides).log2()).argmin(1)
    return torch.cat([image, corner, corner + sides], 1), layers


def per_layer(
    features: Sequence[Tensor], rois: Tensor, layers: Tensor, case: Case, scales: Tensor
) -> Tensor:
    """torchvision's op in the loop that MMDetection and detectron2 put around it."""
    size = (case.bins, case.bins)
    rois = rois * scales[layers]
    if len(features) == 1:
        return roi_align(features[0], rois, size, 1.0, case.sampling_ratio, aligned=True)
    output = features[0].new_empty((len(rois), case.channels, *size))
    for index, feature in enumerate(features):
        rows = (layers == index).nonzero().squeeze(1)
        output[rows] = roi_align(feature, rois[rows], size, 1.0, case.sampling_ratio, aligned=True)
    return output


def measure(case: Case, device: torch.device, in_turns: bool = True) -> list[str]:
    """Returns the peer's time, ours and their ratio: forward, and then with backward."""
    torch.manual_seed(0)
    layout = torch.channels_last if case.channels_last else torch.contiguous_format
    shapes = [[math.ceil(i / s) for i, s in zip(IMAGE, pair, strict=True)] for pair in case.strides]
    features = [
        torch.rand(case.images, case.channels, *shape, device=device)
        .contiguous(memory_format=layout)
        .requires_grad_()
        for shape in shapes
    ]
    rois, layers = (tensor.to(device) for tensor in make_rois(case))
    scales = 1 / torch.tensor([[1, x, y, x, y] for y, x in case.strides], device=device)
    calls = {
        "peer": lambda: per_layer(features, rois, layers, case, scales),
        "ours": lambda: matrix_roi_align(
            features, rois, layers, case.strides, case.bins, case.sampling_ratio
        ),
    }
    grad = torch.rand_like(expected := calls["peer"]())
    torch.testing.assert_close(calls["ours"](), expected, atol=1e-4, rtol=1e-4)

    def with_backward(call: Callable[[], Tensor]) -> Callable[[], object]:
        return lambda: torch.autograd.grad(call(), features, grad)

    def cells(pair: Mapping[str, Callable[[], object]]) -> list[str]:
        groups = [pair] if in_turns else [{name: call} for name, call in pair.items()]
        seconds = 1.0 if device.type == "cpu" else 0.25
        times = (timing.compare(group, device, seconds=seconds) for group in groups)
        peer, ours = (time for group in times for time in group.values())
        return timing.versus(peer, ours)

    with torch.no_grad():
        forward = cells(calls)
    return forward + cells({name: with_backward(call) for name, call in calls.items()})


def rows(device: torch.device) -> Iterator[list[str]]:
    for case in TARGETS + OTHERS:
        yield [str(case), *measure(case, device)]
    if device.type == "cpu":
        # These gradients fill 420 MB. Some virtual machines hand freed memory back to their host
        # during the peer's turn, and getting it again then takes longer than the op.
        case = Case(NINETEEN_LAYERS)
        yield [f"{case}, each library's calls back to back", *measure(case, device, in_turns=False)]


def main() -> None:
    device = timing.start(__doc__)
    header = ["Case", "Forward: torchvision", "ours", "speed-up"]
    header += ["With backward: torchvision", "ours", "speed-up"]
    title = f"RoIAlign, {device.type}: 512 RoIs on 2 images of 800 x 1216, 256 channels, fp32, NCHW"
    timing.print_table(title, header, rows(device))


if __name__ == "__main__":
    main()
