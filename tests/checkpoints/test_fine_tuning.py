import pytest
import torch
from mmdet.registry import MODELS
from support import ALIGNED, FAMILIES, tiny
from torch.testing import assert_close

from mmdet_matrixnets.checkpoints.fine_tuning import fine_tuning_weights
from mmdet_matrixnets.checkpoints.fit_check import describe_layout
from mmdet_matrixnets.config import load_config

OLD, NEW = ("a", "b", "c"), ("c", "d", "e", "a")


def fine_tuned(name, options):
    models = []
    for classes in (OLD, NEW):
        cfg = load_config(name)
        cfg.merge_from_dict(tiny(name, len(classes)) | options)
        models.append(MODELS.build(cfg.model).eval())
    old, new = models
    for parameter in old.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    meta = {"dataset_meta": {"classes": OLD}, "layout": describe_layout(old)}
    checkpoint = {"state_dict": old.state_dict(), "meta": meta}
    new.load_state_dict(fine_tuning_weights(checkpoint, new, cfg.model, NEW))
    return old, new


def test_each_anchor_keeps_its_scores_for_known_classes():
    three = {"model.bbox_head.anchor_generator.scales": [2, 3, 4]}
    image = torch.randn(1, 3, 32, 32)
    old, new = (m(image)[0][0].unflatten(1, (3, -1)) for m in fine_tuned(FAMILIES[2], three))
    assert_close(new[:, :, [3, 0]], old[:, :, [0, 2]])


@pytest.mark.parametrize("head", ["bbox_head", "mask_head"])
def test_roi_heads_keep_background_boxes_and_masks(head):
    features = torch.randn(2, 8, 7, 7)
    old, new = (getattr(m.roi_head, head)(features) for m in fine_tuned(FAMILIES[3], {}))
    if head == "mask_head":
        assert_close(new[:, [3, 0]], old[:, [0, 2]])
    else:
        assert_close(new[0][:, [3, 0, 4]], old[0][:, [0, 2, 3]])
        assert_close(new[1].view(2, 4, 4)[:, [3, 0]], old[1].view(2, 3, 4)[:, [0, 2]])


@pytest.mark.parametrize("name", [ALIGNED, FAMILIES[4]])
def test_layers_keep_their_own_norms_and_scales_when_another_is_added(name):
    models, layers = [], [(1, 1), (1, 2), (2, 3), (3, 3)]
    for each in (layers, [*layers, (1, 3), (2, 1)]):
        cfg = load_config(name)
        cfg.merge_from_dict(tiny(name, 3) | {"model.layout.layers": each})
        models.append(MODELS.build(cfg.model).eval())
    old, new = models
    for parameter in old.parameters():
        torch.nn.init.normal_(parameter, std=0.5 if parameter.ndim < 2 else 0.1)
    meta = {"dataset_meta": {"classes": OLD}, "layout": describe_layout(old)}
    checkpoint = {"state_dict": old.state_dict(), "meta": meta}
    new.load_state_dict(fine_tuning_weights(checkpoint, new, cfg.model, OLD))
    image = torch.randn(1, 3, 64, 64)
    before, after = (dict(zip(m.layout.layers, m(image)[1], strict=True)) for m in models)
    assert_close({layer: after[layer] for layer in layers}, before)
