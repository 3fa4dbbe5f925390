"""A checkpoint in ONNX Runtime beside PyTorch: AP on the same images, and the time for one."""

import argparse
import contextlib
import io
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from mmdet.models.roi_heads.mask_heads.fcn_mask_head import _do_paste_mask
from onnxruntime import InferenceSession, SessionOptions
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from benchmarks.timing import compare, hardware, print_table, versus
from mmdet_matrixnets.apis import Detections, Detector
from mmdet_matrixnets.datasets.images import read_image
from mmdet_matrixnets.export import export_onnx
from mmdet_matrixnets.export.preprocessing import Preprocessing


class Exported:
    """Run a file by its metadata alone."""

    def __init__(self, path: Path) -> None:
        options = SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        # Its threads would otherwise keep the cores busy during PyTorch's turn.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self.session = InferenceSession(path, options, providers=["CPUExecutionProvider"])
        texts = self.session.get_modelmeta().custom_metadata_map
        self.meta = {key: json.loads(text) for key, text in texts.items()}
        self.prepare = Preprocessing.from_metadata(self.meta["preprocessing"])

    def __call__(self, image: np.ndarray) -> Detections:
        *outputs, count = self.session.run(None, self.prepare(image))
        boxes, scores, labels, *masks = (output[:count] for output in outputs)
        names, ids = ([self.meta[key][i] for i in labels] for key in ("classes", "category_ids"))
        found = Detections(boxes, scores, labels, names, ids)
        if masks:
            found.masks = np.zeros((count, *image.shape[:2]), bool)
            for pasted, mask, box in zip(found.masks, masks[0], boxes, strict=True):
                one = torch.from_numpy(mask)[None, None], torch.from_numpy(box)[None]
                values, place = _do_paste_mask(*one, *pasted.shape)
                pasted[place] = values[0].numpy() >= 0.5
        return found


def average_precision(truth: COCO, results: list[dict]) -> str:
    """Return box AP, and mask AP if there are masks."""
    figures = []
    for kind in ["bbox", "segm"] if "segmentation" in results[0] else ["bbox"]:
        with contextlib.redirect_stdout(io.StringIO()):
            evaluation = COCOeval(truth, truth.loadRes(results), kind)
            evaluation.evaluate()
            evaluation.accumulate()
            evaluation.summarize()
        figures.append(f"{100 * evaluation.stats[0]:.2f}")
    return " / ".join(figures)


def row(checkpoint: Path, truth: COCO, folder: Path, size: list[int] | None) -> list[str]:
    detector = Detector(checkpoint, device="cpu")
    detector.score_thr = None  # AP needs every detection.
    with tempfile.TemporaryDirectory() as scratch:
        start = time.perf_counter()
        report = export_onnx(detector, Path(scratch, "model.onnx"), size)
        seconds = time.perf_counter() - start
        exported = Exported(Path(scratch, "model.onnx"))
    images = {id_: read_image(folder / entry["file_name"]) for id_, entry in truth.imgs.items()}
    scores = [
        average_precision(truth, [e for id_, x in images.items() for e in run(x).to_coco(id_)])
        for run in (detector, exported)
    ]
    some = list(images.values())[:10]
    times = compare(
        {"torch": lambda: [*map(detector, some)], "onnx": lambda: [*map(exported, some)]}, seconds=3
    )
    cells = versus(*(total / len(some) for total in times.values()))
    return [
        str(checkpoint),
        "{} x {}".format(*report.preprocessing.input_size),
        *scores,
        *cells,
        f"{seconds:.0f} s",
    ]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.export", description=__doc__)
    parser.add_argument("annotations", type=Path, help="a COCO file")
    parser.add_argument("images", type=Path, help="its folder of images")
    parser.add_argument("checkpoints", type=Path, nargs="+")
    parser.add_argument("--size", type=int, nargs=2, metavar=("HEIGHT", "WIDTH"))
    args = parser.parse_args()
    truth = COCO(args.annotations)
    header = ["Checkpoint", "Input", "AP, PyTorch", "AP, ONNX Runtime"]
    header += ["PyTorch", "ONNX Runtime", "Speed-up", "Export"]
    rows = (row(path, truth, args.images, args.size) for path in args.checkpoints)
    print_table(f"Measured on {hardware()}", header, rows)


if __name__ == "__main__":
    main()
