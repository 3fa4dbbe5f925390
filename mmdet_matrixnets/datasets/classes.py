"""Match the classes of a config, a checkpoint and the splits of a folder, by name."""

from collections.abc import Sequence
from typing import Any

from ..errors import InputError
from .coco_file import CocoFile, class_name
from .split import Split


def choose_classes(
    reference: Split, splits: Sequence[Split], trained: Sequence[str]
) -> dict[str, Any]:
    """Return each class's category id, by name, in the order of the labels.

    Args:
        reference: The split that lists the classes; the training split, if there is one.
        trained: The classes of a checkpoint that is to be tested or resumed, whose order holds.
            The data need not have them all.
    """
    ids = reference.coco.category_ids
    if not ids and not trained:
        raise InputError(f"{reference.source} lists no categories")
    for split in splits:
        if not (unknown := _unknown_classes([*map(class_name, trained or ids)], split.coco)):
            continue
        if trained:
            raise InputError(
                f"the checkpoint was trained on {describe_classes(trained)}, but {split.source} "
                f"has {describe_classes(list(split.coco.category_ids))}, with boxes of "
                f"{unknown[0]!r}. Use the same names, or fine-tune with `matrixnets train "
                "--load-from CHECKPOINT`."
            )
        raise InputError(
            f"{split.source} has boxes of class {unknown[0]!r}, which {reference.source} does not "
            "list. Give both the same class names."
        )
    return {
        name: ids.get(class_name(name), -1 - label) for label, name in enumerate(trained or ids)
    }


def check_classes_cover(classes: Sequence[str], coco: CocoFile, source: object) -> None:
    """Refuse a file that has boxes of a class which a config lacks, as they would be dropped."""
    if unknown := _unknown_classes(classes, coco):
        raise InputError(
            f"{source} has {describe_classes(list(coco.category_ids))}, but the config has "
            f"{describe_classes(classes)}, so the boxes of {unknown[0]!r} would be dropped. Pass "
            '--data DIR, or list the same names in the data set\'s metainfo["classes"]. To learn '
            'only some classes, give it type="CocoFileDataset" and ignore_other_classes=True.'
        )


def describe_classes(classes: Sequence[str]) -> str:
    shown = ", ".join(map(repr, classes[:8]))
    noun, more = "class" if len(classes) == 1 else "classes", ", ..." * (len(classes) > 8)
    return f"{len(classes)} {noun} ({shown}{more})"


def _unknown_classes(classes: Sequence[str], coco: CocoFile) -> list[str]:
    used = {entry["category_id"] for entry in coco.annotations}
    return [name for name, id_ in coco.category_ids.items() if id_ in used and name not in classes]
