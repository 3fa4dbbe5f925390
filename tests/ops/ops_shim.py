"""Builds the kernels of csrc/ into a sanitized program, and calls it as if it were the ops."""

import platform
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from ops_cases import ROOT

from mmdet_matrixnets.ops.nms import METHODS

SHIM = Path(__file__).parent / "shim"
SANITIZERS = {"address": "address,undefined,float-cast-overflow", "thread": "thread"}
# Older sanitizer runtimes cannot start under the wider address randomisation of newer kernels.
UNRANDOMISED = ["setarch", platform.machine(), "-R"]


class SanitizerError(Exception):
    """The program failed. The message is its report."""


def _succeeds(command, **options):
    found = shutil.which(command[0])
    return found and subprocess.run(command, capture_output=True, **options).returncode == 0


class Program:
    """The kernels of `backend`, "cuda" or "cpu", under `sanitizer`, "address" or "thread"."""

    def __init__(self, folder, backend, sanitizer):
        self.folder, self.backend = folder, backend
        self.prefix = UNRANDOMISED if _succeeds([*UNRANDOMISED, "true"]) else []
        self.compiler = ["c++", "-std=c++20", "-O1", "-g1", "-pthread", "-ffp-contract=off"]
        self.compiler += [f"-fsanitize={SANITIZERS[sanitizer]}", "-fno-sanitize-recover=all"]
        if backend == "cpu" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512"):
            self.compiler += ["-mavx2", "-mfma", "-mf16c"]
        probe = folder / "probe"
        builds = _succeeds([*self.compiler, "-xc++", "-", "-o", probe], input=b"int main() {}")
        if not (builds and _succeeds([*self.prefix, probe])):
            pytest.skip(f"needs a C++20 compiler with the {sanitizer} sanitizer")
        sources = [SHIM / "main.cpp", *(ROOT / "csrc" / backend).glob("*.c[up]*")]
        sources = [source for source in sources if source.suffix != ".cuh"]
        with ThreadPoolExecutor() as pool:
            self.objects = dict(zip(sources, pool.map(self._compile, sources), strict=True))
        self.path = self._link(self.objects.values(), "program")

    def _compile(self, source):
        target = self.folder / f"{source.stem}.o"
        includes = [
            SHIM,
            ROOT / "csrc",
            ROOT / "csrc/cuda",
            Path(torch.__file__).parent / "include",
        ]
        flags = [f"-I{folder}" for folder in includes]
        subprocess.run([*self.compiler, *flags, "-c", "-xc++", source, "-o", target], check=True)
        return target

    def _link(self, objects, name):
        subprocess.run([*self.compiler, *objects, "-o", self.folder / name], check=True)
        return self.folder / name

    def mutate(self, monkeypatch, name, old, new):
        """Until the test ends, runs the kernels with one edit to the source file `name`."""
        source = ROOT / "csrc" / self.backend / name
        text = source.read_text()
        assert text.count(old) == 1
        (self.folder / "mutant.cu").write_text(text.replace(old, new))
        objects = {**self.objects, source: self._compile(self.folder / "mutant.cu")}
        monkeypatch.setattr(self, "path", self._link(objects.values(), "mutant"))

    def _run(self, numbers, tensors):
        """Runs the program, and updates `tensors`, which must be dense, with what it wrote."""
        storages = {
            name: torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).numpy()
            for name, tensor in tensors.items()
            if tensor is not None
        }
        with tempfile.TemporaryDirectory() as folder:
            for name, storage in storages.items():
                storage.tofile(Path(folder, name))
            result = subprocess.run(
                [*self.prefix, self.path],
                input=" ".join(map(str, numbers)),
                cwd=folder,
                env={"TSAN_OPTIONS": "halt_on_error=1", "ASAN_OPTIONS": "detect_leaks=0"},
                capture_output=True,
                text=True,
                timeout=300,
            )
            if result.returncode:
                raise SanitizerError(result.stderr)
            for name, storage in storages.items():
                storage[:] = memoryview(Path(folder, name).read_bytes())

    def soft_nms(self, boxes, scores, labels, weights, method, max_num):
        """batched_soft_nms with an offset of 1, and otherwise its defaults."""
        images, count = scores.shape
        outputs = {
            "dets": boxes.new_full((images, max_num, 5), torch.nan),
            "keep": torch.full((images, max_num), -9),
            "counts": torch.full((images,), -9),
        }
        inputs = {"boxes": boxes, "scores": scores, "labels": labels, "merge_weights": weights}
        rule = [METHODS.index(method), 0.3, 1 / 0.5, 1e-3, 1, 6]
        numbers = ["soft_nms", boxes.dtype, images, count, max_num, *rule]
        self._run(numbers, {**inputs, **outputs, "workspace": torch.full_like(scores, 9)})
        return list(outputs.values())

    def roi_align(self, step, maps, pooled, rois, layers, strides, sampling_ratio):
        """`step` is "forward", which fills `pooled`, or "backward" or "deterministic"."""
        numbers = [step, pooled.dtype, len(rois), *maps[0].shape[:2], sampling_ratio, len(maps)]
        for tensor, stride in zip([pooled, *maps], [(), *strides], strict=True):
            numbers += [*tensor.stride(), *tensor.shape[2:], *stride]
        named = {f"map{i}": tensor for i, tensor in enumerate(maps)}
        self._run(numbers, {"rois": rois, "layers": layers, "pooled": pooled, **named})
