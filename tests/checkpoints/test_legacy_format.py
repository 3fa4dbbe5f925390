"""Files in the format of PyTorch 1.5 and before."""

import io
from collections import OrderedDict

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from mmdet_matrixnets import InputError
from mmdet_matrixnets.checkpoints.reading import read_plain


def legacy_bytes(content):
    file = io.BytesIO()
    torch.save(content, file, _use_new_zipfile_serialization=False)
    return file.getvalue()


@given(
    st.lists(st.integers(0, 4), max_size=4),
    st.sampled_from([torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.bool]),
)
def test_tensors_and_their_views_come_back(tmp_path_factory, shape, dtype):
    whole = (9 * torch.rand(3, 2, *shape)).to(dtype)
    weights = OrderedDict(
        a=whole, b=whole[1:].transpose(0, 1), c=torch.nn.Parameter(torch.ones(()))
    )
    path = tmp_path_factory.mktemp("legacy") / "old.pth"
    path.write_bytes(legacy_bytes({"state_dict": weights, "meta": {"CLASSES": ("é",)}}))
    content = read_plain(path)
    assert_close(content["state_dict"], weights, rtol=0, atol=0)
    assert content["meta"] == {"CLASSES": ("é",)}


def test_a_file_that_is_cut_anywhere_is_refused(tmp_path):
    content = legacy_bytes({"a": torch.ones(5), "b": torch.ones(2).long()})
    for length in range(len(content)):
        (tmp_path / "old.pth").write_bytes(content[:length])
        with pytest.raises(InputError, match="not a whole file"):
            read_plain(tmp_path / "old.pth")


def test_no_code_runs(tmp_path):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "marker"), "w")

    (tmp_path / "old.pth").write_bytes(legacy_bytes({"a": Marker()}))
    with pytest.raises(InputError, match="could run code"):
        read_plain(tmp_path / "old.pth")
    assert not (tmp_path / "marker").exists()
