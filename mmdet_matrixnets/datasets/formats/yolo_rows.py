"""Tell what the rows of YOLO's label files are. Their numbers do not say it themselves.

After its class, a row has a box or a polygon, in fractions of the image. Ultralytics may add
keypoints, a confidence and a track's id, in that order.
"""

from dataclasses import dataclass
from itertools import cycle
from operator import mul
from pathlib import Path

from ...errors import InputError
from ..outlines import enclose, numbers
from ..text_files import read_lines

# Polygons and boxes may overhang their image, but pixels are no fractions.
_MAX_FRACTION = 2


@dataclass
class Row:
    """One line of a label file.

    Attributes:
        values: A box's centre x, centre y, width and height, or a polygon's x and y.
        may_be: What else a row that is read as a polygon could be: "pose" or "track".
        is_pose: Whether keypoints were left out.
    """

    path: Path
    number: int
    text: str
    label: int
    values: list[float]
    may_be: str | None = None
    is_pose: bool = False

    def error(self, problem: str) -> InputError:
        """Return a refusal that names the line."""
        return InputError(f"{self.path}, line {self.number}: {problem}")

    def in_pixels(self, width: int, height: int) -> tuple[list[float], list[list[float]]]:
        """Return the [x, y, width, height] and the polygons."""
        points = list(map(mul, self.values, cycle((width, height))))
        if len(points) == 4:
            points[:2] = points[0] - points[2] / 2, points[1] - points[3] / 2
        # Six decimals of a fraction carry no more than this, so whole pixels stay whole.
        points = [round(value * 100) / 100 for value in points]
        return (points, []) if len(points) == 4 else (enclose(points), [points])


def read_rows(path: Path, keypoint_columns: int | None) -> list[Row]:
    """Return a file's rows, whose doubts :func:`settle` decides.

    Args:
        keypoint_columns: How many columns the keypoints take, if the description says so.
    """
    rows = []
    for number, text in enumerate(read_lines(path), 1):
        if text:
            label, *values = numbers(text.split()) or [0.5]
            row = Row(path, number, text, int(label), values)
            if label == row.label and len(values) > 4:
                _drop_extra_columns(row, keypoint_columns)
            _check(row, label)
            rows.append(row)
    return rows


def settle(rows: list[Row]) -> None:
    """Decide the rows that could be polygons or something else, by the others of their split."""
    long = [row for row in rows if len(row.values) > 4]
    if not long:
        return
    if all(row.may_be == "pose" for row in long) and any(row.is_pose for row in rows):
        for row in long:
            row.values, row.is_pose = row.values[:4], True
    elif all(row.may_be == "track" for row in long):
        raise long[0].error(
            f"{_unthresholded(long[0])} If it is a triangle, repeat its first point at its end."
        )
    elif all(row.may_be == "pose" for row in long) or _are_plain_keypoints(long):
        raise long[0].error(
            f"{long[0].text[:60]!r} could be a polygon, or a box with keypoints. For keypoints, "
            "add `kpt_shape` to data.yaml; for a polygon, repeat its first point at its end."
        )


def _drop_extra_columns(row: Row, keypoint_columns: int | None) -> None:
    values = row.values
    visible = set(values[6::3]) if len(values) % 3 == 1 else {-1.0}
    is_visibility = visible <= {0, 1, 2}
    if keypoint_columns is None and is_visibility and (2 in visible or len(values) % 2):
        keypoint_columns = len(values) - 4
    if keypoint_columns is not None:
        row.is_pose, values = True, values[:4] + values[4 + keypoint_columns :]
    ends_in_id = len(values) > 4 and row.text.split()[-1].isdecimal()
    if ends_in_id and (len(values) % 2 or values[-1] > 1 or row.is_pose):
        values = values[:-1]
    elif ends_in_id and len(values) == 6 and _is_box(values):
        row.may_be = "track"
    elif is_visibility and _is_box(values):
        row.may_be = "pose"
    if len(values) % 2 and max(map(abs, values[:-1])) <= _MAX_FRACTION and 0 <= values[-1] <= 1:
        raise row.error(_unthresholded(row))
    row.values = values


def _check(row: Row, label: float) -> None:
    values = row.values
    if (
        label != row.label
        or len(values) < 4
        or len(values) % 2
        or max(map(abs, values)) > _MAX_FRACTION
        or (len(values) == 4 and min(values[2:]) < 0)
        or (row.is_pose and len(values) > 4)
    ):
        raise row.error(
            f"{row.text[:60]!r} must be a class number and then either centre x, centre y, width "
            "and height, or a polygon's x and y, as fractions of the image, separated by spaces"
        )


def _unthresholded(row: Row) -> str:
    return (
        f"{row.text[:60]!r} has a confidence, so it is a prediction and not a label. To train on "
        "detections, write them with `matrixnets predict --format yolo`, or remove that column."
    )


def _is_box(values: list[float]) -> bool:
    """Whether the first four values are a box within the image."""
    x, y, width, height = values[:4]
    return min(width, height) > 0 and all(
        side / 2 - 0.01 <= centre <= 1.01 - side / 2 for centre, side in ((x, width), (y, height))
    )


def _are_plain_keypoints(rows: list[Row]) -> bool:
    """Whether rows of one length hold a box and points in it, which have no visibility.

    The second point of a polygon lies among its others. A box's width and height mostly do not.
    """
    if len({len(row.values) for row in rows}) > 1:
        return False
    apart = 0
    for row in rows:
        x, y, width, height = values = row.values[:4]
        size_inside, *inside = (
            (px == py == 0) or (abs(px - x) <= 0.55 * width and abs(py - y) <= 0.55 * height)
            for px, py in zip(row.values[2::2], row.values[3::2], strict=True)
        )
        if not _is_box(values) or not all(inside) or row.values[-2:] == values[:2]:
            return False
        apart += not size_inside
    return 2 * apart >= len(rows)
