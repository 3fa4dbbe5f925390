"""What setup.py builds, and which of it gets loaded."""

import os
import re
import shutil
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch
from ops_cases import ROOT

from mmdet_matrixnets.ops import _library

# Answers setup.py's questions, and fails to compile.
BROKEN_NVCC = """#!/bin/sh
echo "release 12.4, compute_75"
case "$1" in --version|--list-gpu-arch) ;; *) exit 1 ;; esac
"""
# Writes an empty library, since this test is of the packaging.
QUICK_COMPILER = """#!/bin/sh
while [ "$1" != -o ]; do shift; done
touch "$2"
"""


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


def test_a_wheel_is_complete_even_if_nvcc_fails(tmp_path):
    source = tmp_path / "source"
    for folder in ("mmdet_matrixnets", "configs", "csrc", "requirements", "startup"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("*.so"))
    for name in ("setup.py", "pyproject.toml", "MANIFEST.in", "README.md"):
        shutil.copy(ROOT / name, source)
    (source / "configs/model").mkdir()
    configs = [f"configs/model/{name}" for name in ("a.py", "README.md", "metafile.yml")]
    for name in configs:
        (source / name).touch()
    (tmp_path / "bin").mkdir()
    for name, script in {"nvcc": BROKEN_NVCC, "c++": QUICK_COMPILER}.items():
        (tmp_path / "bin" / name).write_text(script)
        (tmp_path / "bin" / name).chmod(0o755)

    subprocess.run(
        [sys.executable, "-c", "import setuptools.build_meta as b; b.build_wheel('..')"],
        cwd=source,
        env={**os.environ, "CUDA_HOME": str(tmp_path), "CXX": str(tmp_path / "bin/c++")},
        check=True,
    )
    (wheel,) = tmp_path.glob("*-cp310-abi3-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = {re.sub(r".*\.data/purelib/", "", name) for name in archive.namelist()}
    assert {f"mmdet_matrixnets/{name}" for name in [*configs, "ops/_cpu.abi3.so"]} <= names
    assert {"mmdet_matrixnets.pth", "_mmdet_matrixnets_finder.py"} <= names
    assert not any("_cuda" in name for name in names)
