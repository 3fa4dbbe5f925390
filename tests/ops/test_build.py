"""What setup.py builds, and which of it gets loaded."""

import os
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from mmdet_matrixnets.ops import _library


def gpu_architectures(library):
    """The sm numbers of the GPU code in a library: its nested ELF files for machine 190."""
    data = library.read_bytes()
    found = set()
    for start in (match.start() for match in re.finditer(b"\x7fELF", data)):
        if struct.unpack_from("<H", data, start + 18) == (190,):
            abi_version = data[start + 8]
            found.add(data[start + (49 if abi_version >= 8 else 48)])
    return found


@pytest.mark.skipif(not (shutil.which("nvcc") and torch.version.cuda), reason="needs nvcc")
def test_the_cuda_library_has_code_from_sm_75_to_the_newest():
    listed = subprocess.check_output(["nvcc", "--list-gpu-arch"], text=True)
    known = {int(arch) for arch in re.findall(r"compute_(\d+)", listed)}
    major = re.findall(r"release (\d+)", subprocess.check_output(["nvcc", "--version"], text=True))[
        0
    ]
    library = _library.FOLDER / f"_cuda{major}.abi3.so"
    assert library.exists(), "nvcc is here, but the package was built without it"
    loadable = int(major) <= int(torch.version.cuda.split(".")[0])
    assert (library == _library.CUDA_LIBRARY) == loadable
    built = gpu_architectures(library)
    for arch in (arch for arch in known if arch >= 75):
        assert any(code <= arch and code // 10 == arch // 10 for code in built), arch


@pytest.mark.skipif(not _library.CPU_LIBRARY.name.startswith("_cpu_avx2"), reason="already in use")
def test_the_library_for_processors_without_avx2():
    code = """
import sys, pytest
from mmdet_matrixnets.ops import _library
assert _library.CPU_LIBRARY.name.startswith("_cpu.")
sys.exit(pytest.main(sys.argv[1:]))
"""
    files = [Path(__file__).with_name(f"test_{op}.py") for op in ("soft_nms", "roi_align")]
    chosen = "cpu and (values_and_gradients or textbook or ties or hostile)"
    result = subprocess.run(
        [sys.executable, "-c", code, "-q", "-p", "no:cacheprovider", "-k", chosen, *files],
        env={**os.environ, "ATEN_CPU_CAPABILITY": "default"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
