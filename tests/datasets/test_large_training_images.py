"""Crops of large images come from a cache, in an order that decodes few of them."""

from collections import Counter
from itertools import islice

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from support import write_scenes

from mmdet_matrixnets.datasets.coco_dataset import CocoFileDataset
from mmdet_matrixnets.datasets.pool_sampler import PoolSampler
from mmdet_matrixnets.datasets.scenes import SCENE_CLASSES
from mmdet_matrixnets.datasets.strips import draw_strip


@given(st.integers(1, 6), st.integers(1, 5), st.integers(1, 4), st.integers(0, 1000))
def test_pools_draw_every_image_equally_often(pools, pool, visits, seed):
    count = pools * pool
    drawn = list(
        islice(PoolSampler(range(count), seed=seed, pool=pool, visits=visits), count * visits)
    )
    assert Counter(drawn) == dict.fromkeys(range(count), visits)
    assert all(len(set(part)) == pool for part in np.split(np.array(drawn), pools))


def test_an_image_is_decoded_once_for_all_its_visits(tmp_path):
    decoded = []

    def decode(results):
        decoded.append(results["img_id"])
        return results | {"img": np.zeros(1 << 20, np.uint8)}

    write_scenes(tmp_path, {"train": 9}, 64)
    dataset = CocoFileDataset(
        ann_file=str(tmp_path / "annotations/train.json"),
        metainfo={"classes": tuple(SCENE_CLASSES)},
        data_prefix={"img": ""},
        pipeline=[decode],
        cached_steps=1,
        cache_mb=3,
    )
    order = list(islice(PoolSampler(dataset, seed=0, pool=3, visits=5), 45))
    assert [dataset[index]["img_id"] for index in order] == [index + 1 for index in order]
    assert sorted(decoded) == list(range(1, 10))
    dataset[order[0]]
    assert len(decoded) == 10


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_the_labels_of_a_strip_lie_on_its_objects(seed):
    image, objects = draw_strip(np.random.default_rng(seed), 256, 2048)
    assert objects
    for _, (x, y, width, height) in objects:
        column = np.pad(image, 12, "reflect")[y : y + height + 24, x + 12 : x + 12 + width]
        middle = column[:, width // 4 : -(width // 4)].mean(1)
        profile = ndimage.uniform_filter1d(middle, 3)
        around = np.median(np.r_[middle[:12], middle[-12:]])
        assert 12 <= np.abs(profile - around).argmax() < 12 + height
