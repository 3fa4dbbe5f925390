"""The paper's augmentation and test input, and the resizes of the other recipes.

Images are BGR, with values from 0 to 255. Randomness comes from NumPy's global generator, which
is the one that MMEngine seeds in each worker.
"""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.datasets.transforms import Resize
from mmdet.registry import TRANSFORMS
from mmdet.structures.bbox import autocast_box_type

from .colour import GREY_WEIGHTS
from .scaling import Scaling

# The principal components of the colours of COCO, as columns, and their eigenvalues.
_EIGENVECTORS = np.array(
    [[-0.5875, -0.6956, 0.4134], [-0.5833, 0.0099, -0.8122], [-0.5609, 0.7183, 0.4116]]
)
_EIGENVALUES = np.array([0.2142, 0.0182, 0.0034])


@TRANSFORMS.register_module()
class BoxCutout(BaseTransform):
    """Black out one bar per box, about as long as a side of the box and a tenth as thick.

    Fair coins decide whether the bar lies or stands, and whether its centre is in the box or
    anywhere in the image.
    """

    @autocast_box_type()
    def transform(self, results: dict) -> dict:
        image = results["img"] = results["img"].copy()
        for box in results["gt_bboxes"].tensor.numpy().reshape(-1, 2, 2):
            factors = np.array([0.1 * (1 + 0.3 * np.random.randn()), 1 + np.random.randn()])
            size = np.maximum((box[1] - box[0]) * np.random.permutation(factors), 1)
            region = box if np.random.rand() < 0.5 else ((0, 0), image.shape[1::-1])
            start = np.round(np.random.uniform(*region) - size / 2)
            (x1, y1), (x2, y2) = np.maximum([start, start + size], 0).astype(int)
            image[y1:y2, x1:x2] = 0
        return results


@TRANSFORMS.register_module()
class RandomSquareCrop(BaseTransform):
    """Cut a zero-padded square of random side, and resize it. Boxes that it leaves out are dropped.

    Args:
        size: The side of the output.
        scales: The square's side is one of these times ``size``.
        border: The least distance of its centre from the image's edges; halved until it fits.
    """

    def __init__(
        self,
        size: int,
        scales: Sequence[float] = (0.6, 0.7, 0.8, 0.9, 1.0, 1.1, 1.2, 1.3),
        border: int = 128,
    ) -> None:
        self.size = size
        self.scales = scales
        self.border = border

    @autocast_box_type()
    def transform(self, results: dict) -> dict:
        if "gt_masks" in results:
            raise ValueError("RandomSquareCrop handles boxes only; load them with with_mask=False")
        side = int(np.random.choice(self.scales) * self.size)
        top, left = (self._center(length) - side // 2 for length in results["img"].shape[:2])
        square = _window(results["img"], top, left, side, side)
        results["img"] = cv2.resize(square, (self.size, self.size))
        boxes = results["gt_bboxes"]
        boxes.clip_(results["img_shape"])
        boxes.translate_((-left, -top))
        boxes.clip_((side, side))
        boxes.rescale_((self.size / side, self.size / side))
        results["img_shape"] = (self.size, self.size)
        visible = ((boxes.widths > 0) & (boxes.heights > 0)).numpy()
        for key in results.keys() & {"gt_bboxes", "gt_bboxes_labels", "gt_ignore_flags"}:
            results[key] = results[key][visible]
        return results

    def _center(self, length: int) -> int:
        border = self.border
        while length <= 2 * border:
            border //= 2
        return np.random.randint(border, length - border)


@TRANSFORMS.register_module()
class ColorJitterLighting(BaseTransform):
    """Jitter brightness, contrast and saturation in random order, then add a random tint.

    The output is float32, and is not clipped.

    Args:
        jitter: Each factor is uniform within this distance of 1.
        lighting: The standard deviation of the tint along each principal component.
    """

    def __init__(self, jitter: float = 0.4, lighting: float = 0.1) -> None:
        self.jitter = jitter
        self.lighting = lighting

    def transform(self, results: dict) -> dict:
        # Each step blends towards an affine function of the original pixel (black, the mean grey,
        # its own grey), so all of them together take one pass over the image.
        image = results["img"]
        black = np.zeros((3, 4))
        mean_grey = np.tile([0, 0, 0, GREY_WEIGHTS @ np.array(cv2.mean(image))[:3]], (3, 1))
        grey = np.tile([*GREY_WEIGHTS, 0], (3, 1))
        matrix = np.eye(3, 4)
        for reference in np.random.permutation([black, mean_grey, grey]):
            factor = 1 + np.random.uniform(-self.jitter, self.jitter)
            matrix = factor * matrix + (1 - factor) * reference
        matrix[:, 3] += 255 * _EIGENVECTORS @ (_EIGENVALUES * np.random.normal(0, self.lighting, 3))
        results["img"] = cv2.transform(image.astype(np.float32), matrix)
        return results


@TRANSFORMS.register_module()
class CenterOnCanvas(BaseTransform):
    """The authors' test input: scale the image, and centre it on a black canvas.

    Sets ``img_shape`` to the scaled image's, and ``img_offset`` to its (y, x) on the canvas.
    ``PackDetInputs`` must pass both on. Boxes are left in the original image's pixels.

    Args:
        long_side: The image's longer side after scaling.
        multiple: Each side of the canvas is a multiple of this.
        margin: The least that a side of the canvas exceeds the image's; 1 for x-CornerNet.
    """

    def __init__(self, long_side: int = 900, multiple: int = 128, margin: int = 1) -> None:
        self.long_side = long_side
        self.multiple = multiple
        self.margin = margin
        self.scaling = Scaling.of({"type": "CenterOnCanvas", "long_side": long_side}) or Scaling()

    def transform(self, results: dict) -> dict:
        original = np.array(results["img"].shape[:2])
        scaled = self.scaling.resize(results["img"])
        shape = np.array(scaled.shape[:2])
        canvas = -((shape + self.margin) // -self.multiple) * self.multiple
        offset = canvas // 2 - shape // 2
        results["img"] = _window(scaled, *-offset, *canvas)
        results["img_shape"] = tuple(shape.tolist())
        results["img_offset"] = tuple(offset.tolist())
        results["scale_factor"] = (self.long_side / int(original.max()),) * 2
        return results


class _ScaleBy(Resize):
    """``Resize`` by a :class:`Scaling`, which prediction and exported models follow too."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(scale=(1, 1))
        self.scaling = Scaling.of({"type": self.kind, **settings}) or Scaling()

    def _resize_img(self, results: dict) -> None:
        height, width = results["img"].shape[:2]
        image = results["img"] = self.scaling.resize(results["img"])
        results["img_shape"], results["scale"] = image.shape[:2], image.shape[1::-1]
        results["scale_factor"] = (image.shape[1] / width, image.shape[0] / height)
        results["keep_ratio"] = False


@TRANSFORMS.register_module()
class ShrinkToFit(_ScaleBy):
    """Shrink an image whose longer side exceeds ``long_side``; leave a smaller one as it is.

    Args:
        zoom: A further factor on the result's size, for multi-scale testing.
    """

    kind = "ShrinkToFit"

    def __init__(self, long_side: int, zoom: float = 1.0) -> None:
        super().__init__(long_side=long_side, zoom=zoom)


@TRANSFORMS.register_module()
class ScaleImage(_ScaleBy):
    """Scale an image by a factor, whatever its size.

    Args:
        long_side: Shrink or enlarge the image to this longer side first.
    """

    kind = "ScaleImage"

    def __init__(self, factor: float = 1.0, long_side: int | None = None) -> None:
        super().__init__(factor=factor, long_side=long_side)


def _window(image: np.ndarray, top: int, left: int, height: int, width: int) -> np.ndarray:
    """Cut a rectangle that overlaps the image, filling with zeros what lies outside it."""
    window = np.zeros((height, width, *image.shape[2:]), image.dtype)
    part = image[max(top, 0) : top + height, max(left, 0) : left + width]
    y, x = max(-top, 0), max(-left, 0)
    window[y : y + part.shape[0], x : x + part.shape[1]] = part
    return window
