"""A frozen transformer computes the tokens of a crop once, however often the crop is shown."""

import functools
import itertools
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import ALIGNED, quick_settings
from torch.testing import assert_close

from mmdet_matrixnets import train
from mmdet_matrixnets.caching import BoundedCache
from mmdet_matrixnets.engine import RepeatedViewSampler
from mmdet_matrixnets.engine.hooks import HistoryHook
from mmdet_matrixnets.models.backbones.frozen_vit import WindowedViT

FROZEN = "xaligned_dinov2s_x19"
STEPS, BATCH = 8, 2
TINY = {key: value for key, value in quick_settings(ALIGNED).items() if "backbone" not in key} | {
    "model.backbone.name": "test_vit",
    "model.backbone.blocks": [1],
    "model.backbone.window": 128,
    "model.backbone.init_cfg": None,
    "model.backbone.detail.name": "test_resnet",
    "model.backbone.detail.init_cfg": None,
    "model.neck.pyramid.in_channels": [112, 64, 64],
    "train_dataloader.batch_size": BATCH,
    "train_cfg.max_iters": STEPS,
    "train_cfg.val_at": [],
    "default_hooks.checkpoint.interval": 3,
}


@given(st.lists(st.integers(0, 9)), st.integers(1, 6))
def test_the_cache_forgets_as_the_standard_librarys_does(keys, capacity):
    ours, theirs, cache = [], [], BoundedCache(capacity)
    reference = functools.lru_cache(capacity)(theirs.append)
    for key in keys:
        reference(key)
        assert cache.get(key, lambda key=key: ours.append(key) or -key, lambda _: 1 << 20) == -key
    assert ours == theirs


@given(st.integers(1, 5), st.integers(1, 5), st.integers(1, 7))
def test_views_are_shown_equally_often_and_while_they_are_cached(repeats, gap, batch):
    count = 4 * repeats * gap
    batches = RepeatedViewSampler(range(100, 100 + count), batch, repeats, gap)
    views = list(itertools.chain.from_iterable(batches))
    assert {tuple(view) for view in views} == {(100 + n, n) for n in range(count)}
    shown = Counter(view.number for view in views)
    assert {shown[n] for n in range(repeats * gap, count - repeats * gap)} == {repeats}
    compute = functools.lru_cache((repeats + 1) * gap)(id)
    for view in views:
        compute(view)
    assert compute.cache_info().misses == count


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU does not repeat its crops")
def test_a_run_passes_each_crop_once_and_resumes_to_the_same_weights(scenes, tmp_path, monkeypatch):
    passed, forward = [], WindowedViT.forward

    def counted(self, x):
        passed.append(len(x) * self.training)
        return forward(self, x)

    def interrupt(self, runner, **kwargs):
        if runner.iter == 4:
            raise KeyboardInterrupt

    def run(folder, **options):
        train(FROZEN, data=scenes, work_dir=tmp_path / folder, scale=1, cfg_options=TINY, **options)
        return torch.load(tmp_path / folder / f"iter_{STEPS}.pth")["state_dict"]

    monkeypatch.setattr(WindowedViT, "forward", counted)
    whole = run("whole")
    assert sum(passed) == STEPS * BATCH / 2
    with monkeypatch.context() as patch:
        patch.setattr(HistoryHook, "after_train_iter", interrupt)
        with pytest.raises(KeyboardInterrupt):
            run("broken")
    assert_close(run("broken", resume=True), whole, rtol=0, atol=0)
