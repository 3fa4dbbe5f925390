"""A detector's input that is too large to be normalised, or passed through the network, whole."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch
from mmengine.config import ConfigDict
from torch import Tensor, nn

from ...errors import InputError
from .bands import Band, Plan, run
from .reach import measure
from .recording import Network, record

LARGE_PIXELS = 1 << 21
# A network that sees its input whole needs about 250 bytes for each pixel.
MAX_WHOLE_PIXELS = 40_000_000
_BAND_PIXELS = (1 << 19, 1 << 22)  # On a CPU, and on a GPU.
_CAPS = ("nms_pre", "max_per_img", "peaks_per_layer", "pairs_per_layer", "max_candidates")
_MOST_GROWTH = 32
# The recorded sample's sides equal the image's modulo this, so that the same levels have odd sizes.
_SAMPLE_PERIOD = 128
_PLANS: WeakKeyDictionary[nn.Module, dict[tuple, Plan | None]] = WeakKeyDictionary()


class LargeImage:
    """Stands in for a batch of one image.

    Args:
        model: The detector, whose ``data_preprocessor`` normalises and pads each band.
        pixels: The (C, H, W) image, as a test pipeline leaves it.
        band_pixels: About how many pixels go through the network at a time.

    Attributes:
        shape: The (height, width) once it is padded.
    """

    def __init__(self, model: Any, pixels: Tensor, band_pixels: int | None = None) -> None:
        self._model, self._pixels = model, pixels
        multiple = model.data_preprocessor.pad_size_divisor
        height, width = self.shape = tuple(-(n // -multiple) * multiple for n in pixels.shape[1:])
        self._axis = 2 if 2 * height >= width else 3  # Rows are contiguous, but a strip has few.
        band_pixels = band_pixels or _BAND_PIXELS[not next(model.parameters()).is_cpu]
        breadth = self.shape[3 - self._axis]
        self._side = max(band_pixels // breadth // multiple, 1) * multiple

    def stream(self, network: Network) -> Iterator[Band]:
        """Yield the outputs of one of the model's methods, in bands if its steps allow that."""
        if (plan := self._plan(network)) is None:
            maps = network(self.whole())
            return (Band(index, (0, 0), cells) for index, cells in enumerate(maps))
        bands = map(self._normalize, self._pixels.split(self._side, self._axis - 1))
        return run(plan, bands, self._axis, self._side)

    def whole(self) -> Tensor:
        """Return the batch itself, if it is within the limit for that."""
        check_whole(self.shape)
        return self._normalize(self._pixels)

    @torch.inference_mode(False)  # The recording reads the version counters of tensors.
    @torch.no_grad()
    def _plan(self, network: Network) -> Plan | None:
        """Record and measure a network, which takes about as long as two megapixels, only once."""
        height, width = (min(n, _SAMPLE_PERIOD + n % _SAMPLE_PERIOD) for n in self.shape)
        plans = _PLANS.setdefault(self._model, {})
        key = (network.__qualname__, height, width, *map(id, self._model.modules()))
        if key not in plans:
            sample = self._normalize(self._pixels[:, :height, :width])
            steps, outputs = record(self._model, network, sample)
            plans[key] = Plan(steps, list(map(measure, steps)), outputs) if steps else None
        return plans[key]

    def _normalize(self, pixels: Tensor) -> Tensor:
        x = self._model.data_preprocessor({"inputs": [pixels]})["inputs"]
        return x.contiguous(memory_format=self._model.memory_format)


def check_whole(shape: tuple[int, ...]) -> None:
    """Refuse a (height, width) at which a model's maps, or all of its work, would not fit."""
    if math.prod(shape) > MAX_WHOLE_PIXELS:
        raise InputError(
            f"an input of {shape[1]} x {shape[0]} passes this model's limit of "
            f"{MAX_WHOLE_PIXELS // 10**6} megapixels. Pass a smaller --scale, or use the "
            "automatic recipe's model, which takes ten times as many."
        )


def limit_whole_inputs(model: Any) -> None:
    """Make any detector refuse such an input before it is normalised. Bands are not affected."""
    if hasattr(model, "data_preprocessor"):  # An exported graph has none, and its own limit.
        model.data_preprocessor.register_forward_pre_hook(_check_batch)


def _check_batch(preprocessor: nn.Module, arguments: tuple) -> None:
    for pixels in arguments[0]["inputs"] if arguments else ():
        check_whole(pixels.shape[-2:])


def cap_growth(shape: tuple[int, ...]) -> float:
    """Return by what factor an input of a (height, width) may have more detections than usual."""
    return min(max(math.prod(shape) / LARGE_PIXELS, 1), _MOST_GROWTH)


@contextmanager
def with_higher_caps(model: nn.Module, shape: tuple[int, ...]) -> Iterator[None]:
    """Let the limits on candidates and detections grow with the area of a large image."""
    growth = cap_growth(shape)
    heads: list[Any] = [part for part in model.children() if hasattr(part, "test_cfg")]
    own = [head.test_cfg for head in heads]
    try:
        for head in heads:
            cfg = getattr(head, "decoding", head.test_cfg) or {}
            caps = {key: int(cfg[key] * growth) for key in _CAPS if cfg.get(key, 0) > 0}
            head.test_cfg = ConfigDict({**cfg, **caps})
        yield
    finally:
        for head, cfg in zip(heads, own, strict=True):
            head.test_cfg = cfg
