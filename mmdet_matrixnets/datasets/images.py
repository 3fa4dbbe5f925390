"""The one reader of image files."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import ExifTags, Image

from ..errors import InputError

SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff"),
    *(".webp", ".gif", ".jp2", ".pgm", ".ppm"),
)
MAX_PIXELS = 80_000_000
MIN_SIDE = 8
MAX_RATIO = 500
# Pillow tells formats by content, and would hand some others to external programs.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM", "GIF", "JPEG2000")
_ENDINGS = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def list_images(folder: Path) -> list[Path]:
    """Return the image files in and below a folder, sorted, without hidden ones."""
    return list_files(folder, SUFFIXES)


def list_files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Return the files with these suffixes, in any case, but none of ``work_dirs``."""
    found, seen = [], set()
    for parent, children, names in os.walk(folder, followlinks=True):
        seen.add(os.path.realpath(parent))
        children[:] = [
            name
            for name in children
            if name[0] != "."
            and name != "work_dirs"
            and os.path.realpath(Path(parent, name)) not in seen
        ]
        # macOS leaves a hidden twin of each file in its archives.
        found += [Path(parent, n) for n in names if n[0] != "." and n.lower().endswith(suffixes)]
    return sorted(found)


def read_image(path: str | Path) -> np.ndarray:
    """Return an image as a viewer shows it: upright, on white, as (H, W, 3) BGR bytes.

    A 16-bit grey image that stays below 4,096 is taken to hold 12 bits, and below 256, 8.

    Raises:
        InputError: If the file is missing, truncated, not an image, or past the limits.
    """
    with _opened(path) as image:
        image.load()
        # ImageOps.exif_transpose also rewrites the other tags, and fails on ill-typed ones.
        if _orientation(image) in _UPRIGHT:
            image = image.transpose(_UPRIGHT[_orientation(image)])
        if image.mode.startswith("I"):
            grey = np.asarray(image).clip(0, 65535)
            shift = 0 if grey.max() < 256 else 4 if grey.max() < 4096 else 8
            return cv2.cvtColor((grey >> shift).astype(np.uint8), cv2.COLOR_GRAY2BGR)
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        rgb = image if image.mode == "RGB" else image.convert("RGB")
        return cv2.cvtColor(np.asarray(rgb), cv2.COLOR_RGB2BGR)


def measure_image(path: str | Path) -> tuple[int, int]:
    """Return the upright (width, height), and refuse what :func:`read_image` would.

    A JPEG or PNG file that ends as its format should is not decoded.
    """
    with _opened(path) as image:
        ending = _ENDINGS.get(image.format or "")
        file = image.fp.fileno()  # type: ignore[attr-defined]
        if (
            not ending
            or os.pread(file, len(ending), os.fstat(file).st_size - len(ending)) != ending
        ):
            image.load()
        # Pillow decodes a PNG that is asked for EXIF data which its header lacks.
        has_exif = "exif" in image.info or "xmp" in image.info
        turned = has_exif and _orientation(image) in (5, 6, 7, 8)
        return (image.height, image.width) if turned else image.size


def _orientation(image: Image.Image) -> Any:
    return image.getexif().get(ExifTags.Base.Orientation)


def check_size(name: object, width: int, height: int) -> None:
    """Refuse an image that is past the limits."""
    short, long = sorted((width, height))
    if width * height > MAX_PIXELS or short < MIN_SIDE or long > MAX_RATIO * short:
        raise InputError(f"{name} is {width} x {height}. {_LIMITS}")


_LIMITS = (
    f"Images may have up to {MAX_PIXELS // 10**6} megapixels, and need a shorter side of at least "
    f"{MIN_SIDE} pixels and 1/{MAX_RATIO} of the longer. Resize it, tile it, or leave it out."
)


@contextlib.contextmanager
def _opened(path: str | Path) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of large images, and of odd metadata.
            image = Image.open(path, formats=_FORMATS)
        with image:
            check_size(path, *image.size)
            if image.mode == "F":
                raise InputError(f"{path} holds floating-point pixels; save it with 8 or 16 bits")
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(f"{path} is too large. {_LIMITS}") from None
    except (OSError, ValueError, SyntaxError) as error:
        unknown = isinstance(error, Image.UnidentifiedImageError)
        cause = "it is not an image" if unknown else getattr(error, "strerror", None) or error
        raise InputError(f"{path} cannot be read: {cause}. Replace it, or leave it out.") from None
