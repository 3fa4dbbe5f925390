"""The sdist, the wheel that is built from it, and that wheel at work outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest
from support import ROOT, SMALL, as_options, quick_settings, write_scenes

from mmdet_matrixnets.ops import _library

# Answers setup.py's questions, and fails to compile.
BROKEN_NVCC = """#!/bin/sh
touch "$0.called"
echo "release 12.4, compute_75"
case "$1" in --version|--list-gpu-arch) ;; *) exit 1 ;; esac
"""
# Hands over the library that set-up compiled from the same sources, which saves a minute.
QUICK_COMPILER = f"""#!/bin/sh
while [ "$1" != -o ]; do shift; done
cp "{_library.FOLDER}/$(basename "$2")" "$2"
"""
NO_CACHES = shutil.ignore_patterns("*.so", "__pycache__")


def backend(call, source, python=sys.executable, **env):
    """Call a hook of the build backend, as pip does."""
    command = [python, "-c", f"from setuptools.build_meta import *; print({call})"]
    return subprocess.run(command, cwd=source, env=os.environ | env, capture_output=True, text=True)


def build(kind, source, **env):
    result = backend(f"build_{kind}('..')", source, **env)
    assert result.returncode == 0, result.stderr
    return source.parent / result.stdout.splitlines()[-1]


def write_script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def new_environment(folder):
    """Create an empty environment; return its Python and its site-packages."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    return folder / "bin/python", packages


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A copy, in which no earlier build's list of files can make up for MANIFEST.in."""
    copy = tmp_path_factory.mktemp("sdist") / "checkout"
    for folder in ("mmdet_matrixnets", "configs", "csrc", "requirements", "startup"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=NO_CACHES)
    for name in ("setup.py", "pyproject.toml", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.fixture(scope="module")
def sdist(checkout):
    """The sdist, unpacked."""
    path = build("sdist", checkout)
    with tarfile.open(path) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            target = path.parent / member.name
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(archive.extractfile(member).read())
    return path.with_name(path.name.removesuffix(".tar.gz"))


@pytest.fixture(scope="module")
def wheel(sdist, tmp_path_factory):
    tools = tmp_path_factory.mktemp("tools")
    write_script(tools / "bin/nvcc", BROKEN_NVCC)
    write_script(tools / "bin/c++", QUICK_COMPILER)
    return build("wheel", sdist, CUDA_HOME=str(tools), CXX=str(tools / "bin/c++"))


def test_the_sdist_has_every_source(checkout, sdist):
    assert files_in(checkout) <= files_in(sdist)


def test_the_wheel_is_complete_even_if_nvcc_fails(checkout, wheel):
    assert "-cp312-abi3-" in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        names = {re.sub(r".*\.data/purelib/", "", name) for name in archive.namelist()}
    package = files_in(checkout / "mmdet_matrixnets")
    package |= {f"configs/{name}" for name in files_in(checkout / "configs")}
    package |= {f"ops/{path.name}" for path in _library.FOLDER.glob("_cpu*.so")}
    expected = {f"mmdet_matrixnets/{name}" for name in package} | files_in(checkout / "startup")
    assert {name for name in names if ".dist-info/" not in name} == expected


def test_the_installed_wheel_trains_a_config_by_name(wheel, tmp_path):
    python, packages = new_environment(tmp_path / "env")
    pip = [sys.executable, "-m", "pip", f"--python={python}"]
    subprocess.run([*pip, "install", "--no-deps", "--no-index", "--no-compile", wheel], check=True)
    # This lends the dependencies but not their .pth files, one of which leads to the checkout.
    lent = sysconfig.get_path("platlib")
    (packages / "dependencies.pth").write_text(lent)
    # MMEngine imports distutils, which this file of setuptools supplies.
    shutil.copy(Path(lent, "distutils-precedence.pth"), packages)
    write_scenes(tmp_path / "data", {"train": 4, "val": 2}, side=64)

    train = ["train", SMALL, "--data=data", "--work-dir=run", "--epochs=1"]
    train += ["--cfg-options", *as_options(quick_settings(SMALL))]
    subprocess.run([python.with_name("matrixnets"), *train], cwd=tmp_path, check=True)
    assert "bbox_mAP" in (tmp_path / "run/metrics.json").read_text()
    assert {"best.pth", "report.html"} <= files_in(tmp_path / "run")
    where = [python, "-c", "import mmdet_matrixnets as m; print(m.__file__)"]
    assert subprocess.check_output(where, cwd=tmp_path, text=True).startswith(str(packages))


@pytest.mark.parametrize(("installed", "asked"), [(None, True), ("2.9.1", True), ("2.10.0", False)])
def test_the_build_asks_for_torch_only_if_none_fits(sdist, tmp_path, installed, asked):
    python, packages = new_environment(tmp_path / "env")
    if installed:
        (packages / "torch-0.dist-info").mkdir()
        (packages / "torch-0.dist-info/METADATA").write_text(f"Name: torch\nVersion: {installed}\n")
    # As in pip's isolated build, setuptools is on the path and the environment's packages are not.
    isolated = tmp_path / "isolated"
    isolated.mkdir()
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if path.name.startswith(("setuptools", "_distutils_hack")):
            (isolated / path.name).symlink_to(path)
    (isolated / "sitecustomize.py").write_text(f"import sys; sys.path.remove({str(packages)!r})")

    result = backend("get_requires_for_build_wheel()", sdist, python, PYTHONPATH=str(isolated))
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines()[-1] == str(["torch>=2.10"] if asked else [])


def test_a_missing_compiler_is_named(sdist):
    result = backend("build_wheel('..')", sdist, CXX="absent-c++")
    assert result.returncode != 0
    assert "The C++ compiler `absent-c++` was not found" in result.stderr
    assert "Traceback" not in result.stderr


def test_nvcc_can_be_left_out(sdist, tmp_path):
    write_script(tmp_path / "bin/nvcc", BROKEN_NVCC)
    env = {"CUDA_HOME": str(tmp_path), "MATRIXNETS_CUDA": "0"}
    assert backend("get_requires_for_build_wheel()", sdist, **env).returncode == 0
    assert not (tmp_path / "bin/nvcc.called").exists()
