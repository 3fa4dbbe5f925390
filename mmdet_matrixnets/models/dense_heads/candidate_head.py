"""What the heads of this package share at test time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from mmdet.structures import SampleList
from mmdet.utils import InstanceList, OptConfigType
from torch import Tensor

from ..decoding import Defaults
from ..layers import SIEVE, Sieve
from ..task_modules.candidates import Candidates, to_detections

type Maps = Sequence[Tensor]
# Gives the (N, C) outputs of some regression towers at N cells of the grid.
type Regressor = Callable[[Tensor], list[Tensor]]


class CandidateHead(ABC):
    """A mixin that predicts in two steps, so that a detector can pool views in between."""

    default_test_cfg: ClassVar[Defaults]
    test_cfg: OptConfigType

    @abstractmethod
    def candidates(self, x: Maps) -> Candidates:
        """Decode the neck's maps into boxes, before suppression."""

    @abstractmethod
    def candidates_by_feat(self, *maps: Maps, sieve: Sieve = SIEVE) -> Candidates:
        """Decode the outputs of ``forward`` into the same boxes."""

    def finish(self, candidates: Candidates, metas: list[dict], rescale: bool) -> InstanceList:
        """Turn candidates into each image's detections."""
        return to_detections(candidates, metas, self.decoding, rescale)

    def predict(
        self, x: Maps, batch_data_samples: SampleList, rescale: bool = False
    ) -> InstanceList:
        metas = [sample.metainfo for sample in batch_data_samples]
        return self.finish(self.candidates(x), metas, rescale)

    @property
    def decoding(self) -> dict[str, Any]:
        """``test_cfg``, completed with the head's defaults."""
        return {**self.default_test_cfg, **(self.test_cfg or {})}
