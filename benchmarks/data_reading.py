"""Reading and checking a folder as `train --data` does, beside MMDetection's CocoDataset."""

import contextlib
import io
import json
import multiprocessing
import os
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from mmdet.datasets import CocoDataset
from mmdet.registry import DATASETS
from mmengine.registry import init_default_scope
from PIL import Image

from benchmarks.generated_coco import SIZE, generate
from benchmarks.timing import print_table, start
from mmdet_matrixnets.recipes.options import TrainingOptions
from mmdet_matrixnets.recipes.training import plan_training


def write_folder(root: Path, images: int, with_polygons: bool) -> None:
    (root / "images").mkdir()
    for index in range(images):
        if index % 1000 == 0:
            Image.new("RGB", SIZE).save(original := root / f"images/{index}.jpg")
        else:
            os.link(original, root / f"images/{index}.jpg")
    (root / "train.json").write_text(json.dumps(generate(images, with_polygons)))
    (root / "val.json").write_text(json.dumps(generate(10, with_polygons)))


def stock(root: Path) -> None:
    CocoDataset(ann_file=str(root / "train.json"), data_prefix={"img": str(root / "images")})


def ours(root: Path) -> None:
    plan = plan_training(TrainingOptions(config="xretinanet_r50_x19", data=root))
    init_default_scope("mmdet")
    DATASETS.build({**plan.cfg.train_dataloader.dataset, "parsed": plan.parsed})


def cost(work: Callable[..., None], *args: Any) -> tuple[float, float]:
    """Return the seconds and the further MiB that a call takes at its peak."""
    before, began = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        work(*args)
    seconds = time.perf_counter() - began
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def in_new_process(*args: Any) -> tuple[float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(cost, *args).result()


def rows() -> Iterator[list[str]]:
    for images, with_polygons in ((29_500, False), (118_000, False), (118_000, True)):
        with tempfile.TemporaryDirectory() as folder:
            in_new_process(write_folder, Path(folder), images, with_polygons)
            theirs, mine = (in_new_process(work, Path(folder)) for work in (stock, ours))
        yield [
            f"{images:,} images, {'polygons' if with_polygons else 'boxes'}",
            *(f"{seconds:.1f} s, {memory:,.0f} MiB" for seconds, memory in (theirs, mine)),
            f"{mine[0] / theirs[0]:.2f}x, {mine[1] / theirs[1]:.2f}x",
        ]


if __name__ == "__main__":
    start(__doc__)
    print_table("Reading a folder", ["Data", "`CocoDataset`", "Ours, with checks", "Share"], rows())
