import pytest
import torch
from support import instances, map_shapes, sample
from torch.testing import assert_close

from mmdet_matrixnets.models import XCenterHead


def test_one_box_worked_by_hand():
    # In cells of 8 x 16 pixels, the box spans (1.25, 2) to (5.25, 6.5). Its centre is in (3, 4).
    head = XCenterHead({"layers": [(1, 2)]}, 2, 1, 1, test_cfg={"nms": None})
    truth = instances([[20, 16, 84, 52]], [1])
    (shape,) = map_shapes(head.layout, (80, 128))
    logits, to_tl, to_br = torch.full((1, 2, *shape), -30.0), *torch.zeros(2, 1, 2, *shape)
    logits[0, 1, 4, 3] = 0
    losses = head.loss_by_feat([logits], [to_tl], [to_br], [truth], [{}])
    targets = (torch.tensor([1.75, 2, 2.25, 2.5]) - 2.25) / 1.5
    assert float(losses["loss_heatmap"]) == pytest.approx(0.25 * 0.693147)
    assert_close(losses["loss_corners"], (0.5 * targets**2).sum() / 2)

    to_tl[0, :, 4, 3], to_br[0, :, 4, 3] = targets.view(2, 2)
    metas = [sample((80, 128)).metainfo]
    (found,) = head.predict_by_feat([logits], [to_tl], [to_br], batch_img_metas=metas)
    assert_close(found.bboxes, truth.bboxes)
    assert (found.labels.tolist(), found.scores.tolist()) == ([1], [0.5])

    to_br[0, 0, 4, 3] = -9  # The box is now inverted.
    assert not head.predict_by_feat([logits], [to_tl], [to_br], batch_img_metas=metas)[0]
