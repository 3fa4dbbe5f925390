"""Detectors on a matrix."""

import inspect
import math
from itertools import batched, chain
from typing import Any

import torch
from mmdet.models.detectors import BaseDetector, SingleStageDetector, TwoStageDetector
from mmdet.registry import MODELS, TASK_UTILS
from mmdet.structures import DetDataSample, SampleList
from mmdet.utils import ConfigType
from mmengine.config import ConfigDict
from torch import Tensor

from ...compat.guards import guard_model
from ...compat.recast import recast_all
from ...compat.recomputed_stage import recompute_first_stage
from ...errors import InputError
from ...matrix import MatrixLayout
from ..dense_heads.candidate_head import Maps
from ..layers import TiledConv2d
from ..streaming import LARGE_PIXELS, Band, LargeImage, check_whole, join, with_higher_caps
from ..task_modules.candidates import Candidates
from ..task_modules.ground_truth import without_empty_boxes
from .layout_check import check_layout


class _OnMatrix(BaseDetector):
    """Give one layout to every part that takes one, and run in channels-last memory format."""

    def __init__(self, layout: ConfigType, recompute_layer1: bool = False, **parts: Any) -> None:
        self.layout = MatrixLayout.build(layout)
        super().__init__(**_with_layout(parts, self.layout))
        check_layout(self)
        self.memory_format = torch.channels_last
        self.to(memory_format=self.memory_format)
        guard_model(self)
        if recompute_layer1:
            recompute_first_stage(self.backbone)

    def test_step(self, data: dict) -> SampleList:
        """Predict. A large image goes through the network in bands, with the same result."""
        if all(math.prod(x.shape[-2:]) <= LARGE_PIXELS for x in data["inputs"]):
            return super().test_step(data)
        pairs = zip(data["inputs"], data["data_samples"], strict=True)
        return [self.predict_large(LargeImage(self, pixels), sample) for pixels, sample in pairs]

    val_step = test_step

    def predict_large(self, image: LargeImage, sample: DetDataSample) -> DetDataSample:
        sample.set_metainfo({"batch_input_shape": image.shape, "pad_shape": image.shape})
        with with_higher_caps(self, image.shape):
            return self.predict(image, [sample])[0]

    def extract_feat(self, batch_inputs: Tensor | LargeImage) -> tuple[Tensor, ...]:
        if isinstance(batch_inputs, LargeImage):
            check_whole(batch_inputs.shape)
            return tuple(join(batch_inputs.stream(self.extract_feat)))
        maps = super().extract_feat(batch_inputs.contiguous(memory_format=self.memory_format))
        self._check_strides(batch_inputs.shape[-2:], maps[0].shape[-2:])
        return maps

    def loss(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> dict:
        return super().loss(batch_inputs, without_empty_boxes(batch_data_samples))

    def _check_strides(self, input_shape: torch.Size, map_shape: torch.Size) -> None:
        """Refuse a pyramid that starts at another stride: it would train, and find nothing."""
        strides = self.layout.strides[0]
        axes = zip(input_shape, strides, map_shape, strict=True)
        if any(abs(int(side) / stride - int(cells)) > 1 for side, stride, cells in axes):
            raise ValueError(
                f"the layout's first layer has strides {strides}, but the neck made a map of "
                f"{tuple(map_shape)} from an input of {tuple(input_shape)}; make "
                "layout.base_stride the stride of the pyramid's first level"
            )


@MODELS.register_module()
class MatrixDetector(_OnMatrix, SingleStageDetector):
    """``SingleStageDetector`` on a matrix.

    With ``test_cfg.flip`` and a head of this package, the candidates of each image and of its
    mirror are suppressed together. ``test_cfg.nms=None`` leaves nothing to merge the two, and so
    returns the image's own.

    Args:
        layout: The arguments of :class:`~mmdet_matrixnets.matrix.MatrixLayout`. It is passed on to
            every part of the model whose class has a ``layout`` parameter.
        recompute_layer1: Compute a ResNet's first stage again in the backward pass. Of all stages,
            it holds the most memory for the least arithmetic.
        tiled_convs: Train 3 x 3 convolutions by Winograd's route, where a CPU gains by that.
        parts: The arguments of ``SingleStageDetector``.
    """

    kept_layers = 0  # How many layers of the matrix are read again once the boxes are known.

    def __init__(
        self,
        layout: ConfigType,
        recompute_layer1: bool = False,
        tiled_convs: bool = False,
        **parts: Any,
    ) -> None:
        super().__init__(layout, recompute_layer1, **parts)
        if tiled_convs:
            recast_all(self, TiledConv2d)
        if self.flips and not hasattr(self.bbox_head, "candidates"):
            raise InputError(
                f"model.test_cfg.flip needs a head of this package, not "
                f"{type(self.bbox_head).__name__}. Remove it, and test with --tta."
            )

    @property
    def flips(self) -> bool:
        cfg = self.test_cfg or {}
        return bool(cfg.get("flip")) and cfg.get("nms", {}) is not None

    def predict(
        self,
        batch_inputs: Tensor | LargeImage,
        batch_data_samples: SampleList,
        rescale: bool = True,
    ) -> SampleList:
        is_large = isinstance(batch_inputs, LargeImage) and hasattr(self.bbox_head, "candidates")
        if not (self.flips or is_large):
            return super().predict(batch_inputs, batch_data_samples, rescale)
        metas = [sample.metainfo for sample in batch_data_samples]
        results = self.bbox_head.finish(self._detect(batch_inputs)[0], metas, rescale)
        return self.add_pred_to_datasample(batch_data_samples, results)

    def _detect(self, x: Tensor | LargeImage) -> tuple[Candidates, Maps]:
        """Return the candidates, and the matrix's first ``kept_layers`` layers."""
        if isinstance(x, LargeImage):
            if not self.flips:
                return self._detect_in_bands(x)
            x = x.whole()
        maps = self.extract_feat(torch.cat([x, x.flip(-1)]) if self.flips else x)
        candidates = self.bbox_head.candidates(maps)
        if self.flips:
            candidates = candidates.unmirror(len(x), x.shape[-1])
        return candidates, maps[: self.kept_layers]

    @property
    def _decodes_bands(self) -> bool:
        """A head whose candidates each come from one cell never needs its outputs whole."""
        return hasattr(self.bbox_head, "candidates_of_band")

    def _dense_outputs(self, x: Tensor) -> list[Tensor]:
        maps, head = self.extract_feat(x), self.bbox_head
        outputs = head.features(maps) if self._decodes_bands else chain(*head(maps))
        return [*maps[: self.kept_layers], *outputs]

    def _detect_in_bands(self, image: LargeImage) -> tuple[Candidates, Maps]:
        head, layers, kept = self.bbox_head, len(self.layout), self.kept_layers
        if not self._decodes_bands:
            check_whole(image.shape)
        wholes: dict[int, Tensor] = {}
        bands, found = [], []
        for band in image.stream(self._dense_outputs):
            if band.output < kept:  # Joining these at the end would need their memory twice.
                if band.output not in wholes:
                    wholes[band.output] = self._blank_layer(band, image.shape)
                band.paste_into(wholes[band.output])
            elif self._decodes_bands:
                found.append(head.candidates_of_band(band.output - kept, band.corner, band.cells))
            else:
                bands.append(band)
        maps = [wholes[layer] for layer in range(kept)]
        if self._decodes_bands:
            pooled = Candidates(*map(torch.cat, zip(*found, strict=True)))
            return pooled.best(pooled.image, 1, head.decoding["nms_pre"]), maps
        return head.candidates_by_feat(*batched(join(bands), layers)), maps

    def _blank_layer(self, band: Band, shape: tuple[int, ...]) -> Tensor:
        """Make room for the whole of a band's layer, for an input of a (height, width)."""
        axes = zip(shape, self.layout.strides[band.output], strict=True)
        height, width = (math.ceil(side / stride) for side, stride in axes)
        return band.cells.new_empty(1, height, width, band.cells.shape[1]).permute(0, 3, 1, 2)


@MODELS.register_module()
class MatrixTwoStageDetector(_OnMatrix, TwoStageDetector):
    """``TwoStageDetector`` on a matrix; ``layout`` works as in :class:`MatrixDetector`."""


def _with_layout(node: Any, layout: MatrixLayout) -> Any:
    """Copy a config, adding the layout to each component whose class or its bases name it."""
    if isinstance(node, list):
        return [_with_layout(child, layout) for child in node]
    if not isinstance(node, dict):
        return node
    copy = ConfigDict({key: _with_layout(child, layout) for key, child in node.items()})
    kind = copy.get("type")
    if isinstance(kind, str):
        kind = MODELS.get(kind) or TASK_UTILS.get(kind)
    bases = inspect.getmro(kind) if inspect.isclass(kind) else ()
    constructors = (vars(base)["__init__"] for base in bases if "__init__" in vars(base))
    if any("layout" in inspect.signature(init).parameters for init in constructors):
        copy["layout"] = layout
    return copy
