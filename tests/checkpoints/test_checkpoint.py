import functools
import http.server
import socket
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.logging import HistoryBuffer
from support import SMALL, TINY, build_model

from mmdet_matrixnets import Detector
from mmdet_matrixnets.checkpoints import sources
from mmdet_matrixnets.checkpoints.embedded_config import read_embedded_config
from mmdet_matrixnets.checkpoints.fit_check import check_fits, check_pretrained
from mmdet_matrixnets.checkpoints.reading import last_whole_checkpoint, read_checkpoint
from mmdet_matrixnets.checkpoints.schemes import with_plain_loading
from mmdet_matrixnets.config import load_config
from mmdet_matrixnets.errors import InputError

WEIGHTS = {"w": torch.ones(2)}


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.fixture
def url(tmp_path, monkeypatch):
    """Where a server of this test offers its temporary folder."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_code_in_a_checkpoint_never_runs(tmp_path, url, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    torch.save({"state_dict": WEIGHTS, "meta": Touch(tmp_path / "ran")}, tmp_path / "a.pth")
    for source in (tmp_path / "a.pth", f"{url}/a.pth"):
        with pytest.raises(InputError, match="could run code"):
            read_checkpoint(source)
        init_cfg = {"type": "Pretrained", "checkpoint": str(source)}
        with pytest.raises(InputError, match="could run code"):
            build_model(options=TINY | {"model.backbone.init_cfg": with_plain_loading(init_cfg)})
    assert not (tmp_path / "ran").exists()


def test_urls_with_one_file_name_are_told_apart(tmp_path, url):
    for value in (1, 2):
        (tmp_path / str(value)).mkdir()
        torch.save({"w": torch.tensor(value)}, tmp_path / f"{value}/best.pth")
        assert read_checkpoint(f"{url}/{value}/best.pth")["state_dict"]["w"] == value


def test_mmdetections_own_checkpoints_open(tmp_path):
    hub = {
        "log_scalars": {"loss": HistoryBuffer([1.0], [1])},
        "runtime_info": {"best": np.float64(0.5)},
        "resumed_keys": {"loss": True, "best": True},
    }
    content = {
        "state_dict": {"module.w": WEIGHTS["w"]},
        "message_hub": hub,
        "meta": {"config": "x()"},
    }
    torch.save(content, tmp_path / "a.pth")
    checkpoint = read_checkpoint(tmp_path / "a.pth")
    assert checkpoint["message_hub"]["runtime_info"] == {"best": 0.5}
    assert (list(checkpoint["state_dict"]), checkpoint["meta"]) == (["w"], {"old_cfg": "x()"})


def test_a_checkpoint_without_a_format_version_predicts(tmp_path):
    cfg = load_config(SMALL)
    cfg.merge_from_dict(TINY)
    model = build_model(options=TINY | {"model.bbox_head.num_classes": 2})
    meta = {"cfg": cfg.pretty_text, "dataset_meta": {"classes": ("a", "b"), "category_ids": (4, 2)}}
    torch.save({"meta": meta, "state_dict": model.state_dict()}, tmp_path / "a.pth")
    detector = Detector(tmp_path / "a.pth", device="cpu")
    assert detector.category_ids == (4, 2)
    assert detector.model.neck.wide_conv.conv.weight.equal(model.neck.wide_conv.conv.weight)
    assert detector(np.zeros((9, 9, 3), np.uint8)).boxes.shape[1] == 4


def test_broken_and_future_files_are_refused_and_passed_over(tmp_path):
    for epoch in (2, 9, 10):
        torch.save(
            {"state_dict": WEIGHTS, "meta": {"format_version": 2}}, tmp_path / f"epoch_{epoch}.pth"
        )
    with pytest.raises(InputError, match=r"version 2.*Upgrade"):
        read_checkpoint(tmp_path / "epoch_2.pth")
    whole = (tmp_path / "epoch_10.pth").read_bytes()
    for length in (0, 3, len(whole) // 2, len(whole) - 1):
        (tmp_path / "epoch_10.pth").write_bytes(whole[:length])
        with pytest.raises(InputError, match="not a whole file"):
            read_checkpoint(tmp_path / "epoch_10.pth")
        assert last_whole_checkpoint(tmp_path) == tmp_path / "epoch_9.pth"


@pytest.mark.parametrize(
    "name",
    [
        "xcornernet_r50_x19_authors",
        "xmask_rcnn_r50_x19",
        "mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py",
    ],
)
def test_an_embedded_config_reads_as_python_would(name):
    def essential(node):
        if isinstance(node, dict):
            dropped = ("init_cfg", "_scope_", "backend_args")
            return {key: essential(value) for key, value in node.items() if key not in dropped}
        return list(map(essential, node)) if isinstance(node, list) else node

    text = load_config(name).pretty_text
    expected = Config.fromstring(text, ".py")
    found = read_embedded_config(text)
    assert found.model == essential(expected.model)
    assert found.pipeline == essential(expected.test_dataloader.dataset.pipeline)


@pytest.mark.parametrize(
    "model",
    [
        "print(1)",
        "dict(type='RetinaNet'); import this",
        "dict(type='builtins.print')",
        "dict(type='this')",
        "dict(type='RetinaNet', neck=[dict(type='os.getcwd')])",
        "dict(type='RetinaNet', test_cfg=dict(nms=dict(type='print(1)')))",
        "dict(type='RetinaNet', test_cfg=dict(nms=dict(type='ReLU')))",
        "dict(type='CameraMotionCompensation', warp_mode='print(1)')",
        "dict(type='KnowledgeDistillationSingleStageDetector', teacher_config='a.py')",
        "dict(type='RandomResize', resize_type='builtins.print')",
    ],
)
def test_an_embedded_config_names_registered_components_only(model, capsys):
    with pytest.raises(InputError, match=r"not plain data|not a registered component"):
        read_embedded_config(f"test_dataloader = dict(dataset=dict(pipeline=[]))\nmodel = {model}")
    assert not capsys.readouterr().out


@pytest.mark.parametrize("depth", [34, 50])
def test_weights_of_another_backbone_are_refused(tmp_path, depth):
    model, other = build_model(), build_model(options=TINY | {"model.backbone.depth": depth})
    with pytest.raises(InputError, match="does not fit"):
        check_fits({"state_dict": other.state_dict(), "meta": {}}, model, None)
    for wrong, right in ((other, model), (model, other)):
        torch.save(wrong.backbone.state_dict(), tmp_path / "a.pth")
        check_pretrained(wrong.backbone, {"checkpoint": tmp_path / "a.pth"})
        with pytest.raises(InputError, match=r"a\.pth must hold this ResNet's"):
            check_pretrained(right.backbone, {"checkpoint": tmp_path / "a.pth"})


def test_a_download_that_stalls_or_is_cut_short_ends_in_one_line(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(sources, "TIMEOUT_SECONDS", 0.1)

    def answer_half(server):
        with server.accept()[0] as client:
            client.recv(4096)
            client.sendall(b"HTTP/1.0 200 OK\r\nContent-Length: 8\r\n\r\nhalf")

    for cause in ("timed out", "before the end"):
        with socket.create_server(("127.0.0.1", 0)) as server:
            if cause != "timed out":
                monkeypatch.setattr(sources, "TIMEOUT_SECONDS", 30)
                threading.Thread(target=answer_half, args=(server,)).start()
            with pytest.raises(InputError, match=rf"\Acould not fetch.*{cause}.*HTTPS_PROXY.*\Z"):
                read_checkpoint(f"http://127.0.0.1:{server.getsockname()[1]}/a.pth")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_any_error_of_the_hubs_client_ends_in_one_line(monkeypatch):
    def refuse(*args):
        raise type("ProxyError", (Exception,), {})("403 Forbidden\nand more")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(InputError, match=r"\Acould not fetch hf://a/b: 403 Forbidden\. Check.*\Z"):
        read_checkpoint("hf://a/b")
