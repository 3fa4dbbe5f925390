import cv2
import numpy as np
import pytest
import torch
from mmcv.transforms import Compose
from mmdet.structures import DetDataSample
from mmengine.dataset import pseudo_collate
from mmengine.structures import InstanceData
from torch.testing import assert_close

from mmdet_matrixnets.config import load_config
from mmdet_matrixnets.models import SoftNMSTTAModel
from mmdet_matrixnets.recipes.tta import use_tta


class BrightBoxDetector(torch.nn.Module):
    """Finds the one bright rectangle, and prefers mirrored views."""

    def __init__(self):
        super().__init__()
        self.widths = []

    def test_step(self, data):
        (image,), (sample,) = data["inputs"], data["data_samples"]
        x, y, width, height = cv2.boundingRect((image[0] > 127).byte().numpy())
        top, left = sample.get("img_offset", (0, 0))
        box = torch.tensor([[x - left, y - top, x - left + width, y - top + height]])
        box = box / torch.tensor(sample.scale_factor * 2)
        mask = torch.zeros(1, *sample.ori_shape, dtype=torch.bool)
        x1, y1, x2, y2 = box[0].round().long()
        mask[0, y1:y2, x1:x2] = True
        score = torch.tensor([0.9 if sample.flip else 0.8])
        found = InstanceData(bboxes=box, scores=score, labels=torch.tensor([2]), masks=mask)
        self.widths.append(sample.img_shape[1])
        return [DetDataSample(metainfo=sample.metainfo, pred_instances=found)]


@pytest.mark.parametrize(
    ("name", "widths"),
    [
        ("xcornernet_r50_x19_authors", [900, 1260, 1620]),
        ("xretinanet_r50_x19", [1333, 1866, 2399]),
        ("xmask_rcnn_r18_x19_small", [100, 140, 180]),
    ],
)
def test_all_views_agree_on_the_box_and_its_mask(name, widths, tmp_path):
    image = np.zeros((50, 100, 3), np.uint8)
    image[10:20, 5:45] = 255
    cv2.imwrite(str(tmp_path / "a.png"), image)
    cfg = load_config(name)
    use_tta(cfg)
    views = Compose(cfg.test_dataloader.dataset.pipeline)({"img_path": str(tmp_path / "a.png")})
    model = SoftNMSTTAModel(BrightBoxDetector(), max_per_img=2)
    found = model.test_step(pseudo_collate([views]))[0].pred_instances
    assert model.module.widths == widths * 2
    assert_close(found.bboxes, torch.tensor([[5.0, 10, 45, 20]] * 2), atol=0.5, rtol=0)
    assert found.scores.tolist() == pytest.approx([0.9, 0.9 * np.exp(-2)], abs=0.02)
    assert torch.equal(found.masks[0], torch.from_numpy(image[..., 0] > 0))


def test_a_large_image_keeps_more_detections_and_their_masks_stay_in_their_boxes():
    boxes = torch.tensor([[0.0, 0, 10, 10]]) + 20 * torch.arange(30)[:, None]
    masks = torch.rand(30, 28, 28)
    found = InstanceData(
        bboxes=boxes, scores=torch.linspace(1, 0.5, 30), labels=torch.zeros(30).long(), masks=masks
    )
    meta = {"img_shape": (2048, 2048), "ori_shape": (2048, 2048), "flip": True}
    view = DetDataSample(metainfo=meta, pred_instances=found)
    (merged,) = SoftNMSTTAModel(BrightBoxDetector(), max_per_img=10).merge_preds([[view]])
    assert torch.equal(merged.pred_instances.masks, masks[:20].flip(-1))
