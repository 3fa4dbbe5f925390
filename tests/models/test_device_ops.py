"""A step asks little of a GPU, and has the same losses on its routes as on a CPU's."""

from unittest import mock

import pytest
import torch
from support import FAMILIES, ROOT, build_model, tiny
from torch.testing import assert_close


@pytest.mark.parametrize("name", FAMILIES)
def test_a_step_keeps_to_its_budget(name, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks.comparison.workloads import noise_batch
    from benchmarks.device_ops import count_step

    model, batch = build_model(name, tiny(name)), noise_batch(4, 128, 128, 7)
    counts = count_step(model, batch)
    operations, syncs = (1440, 119) if "mask" in name else (700, 10)
    assert counts.operations.total() <= operations
    assert counts.syncs.total() <= syncs

    data, losses = model.data_preprocessor(batch, training=True), []
    for is_cpu in (True, False):
        torch.manual_seed(0)
        with mock.patch.object(torch.Tensor, "is_cpu", is_cpu):
            losses.append(model.loss(data["inputs"], data["data_samples"]))
    assert_close(*losses, rtol=1e-3, atol=1e-4)
