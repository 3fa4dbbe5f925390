import json

import cv2
import numpy as np
import pytest
import torch

from mmdet_matrixnets.datasets.coco_dataset import CocoFileDataset
from mmdet_matrixnets.evaluation import RatioCocoMetric


@pytest.fixture(scope="session")
def evaluated(tmp_path_factory):
    """Return a function that evaluates detections, and returns the metric and the data set.

    A label is (image, class, xywh) and a detection (image, class, xywh, score). A label may end
    with further fields of its entry, and a detection with its run lengths.
    """

    def evaluate(labels, found, classes="ab", size=(100, 100), names=None, pixels=None, **options):
        folder = tmp_path_factory.mktemp("split")
        count = 1 + max((row[0] for row in [*labels, *found]), default=0)
        names = names or [f"{image}.png" for image in range(count)]
        for name in names if pixels is not None else ():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(cv2.imencode(".png", pixels)[1].tobytes())
        content = {
            "images": [
                {"id": i, "file_name": name, "width": size[0], "height": size[1]}
                for i, name in enumerate(names)
            ],
            "categories": [{"id": 10 + i, "name": name} for i, name in enumerate(classes)],
            "annotations": [
                dict(*more, id=i, image_id=image, category_id=10 + label, bbox=list(box))
                | {"area": box[2] * box[3]}
                for i, (image, label, box, *more) in enumerate(labels, 1)
            ],
        }
        (path := folder / "truth.json").write_text(json.dumps(content))
        dataset = CocoFileDataset(
            ann_file=str(path),
            data_prefix={"img": str(folder)},
            metainfo={"classes": tuple(classes)},
            serialize_data=False,  # Serialising runs the garbage collector, which is slow.
            test_mode=True,
        )
        metric = RatioCocoMetric(str(path), **options)
        metric.dataset_meta = dataset.metainfo
        for image in range(len(names)):
            rows = [row for row in found if row[0] == image]
            boxes = np.array([row[2] for row in rows], float).reshape(-1, 4)
            prediction = {
                "bboxes": torch.tensor(np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])),
                "scores": torch.tensor([row[3] for row in rows], dtype=torch.double),
                "labels": torch.tensor([row[1] for row in rows], dtype=torch.long),
            }
            if found and len(found[0]) > 4:
                prediction["masks"] = [row[4] for row in rows]
            sample = {"pred_instances": prediction, "img_id": image, "ori_shape": size[::-1]}
            metric.process({}, [sample])
        metric.figures = metric.evaluate(len(names))
        return metric, dataset

    return evaluate
