"""Builds the compiled ops. The package's metadata is in pyproject.toml."""

import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
from importlib.metadata import distributions
from pathlib import Path

from setuptools import Distribution, Extension, find_packages, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, PlatformError

# The stable ABI of PyTorch 2.10: the libraries load in that release and all later ones.
TORCH_TARGET = ("TORCH_TARGET_VERSION", "0x020a000000000000")
TORCH_RANGE = "torch>=2.10"
OLDEST_GPU = 75
USUAL_CUDA = "/usr/local/cuda/bin"


def find_torch() -> Path | None:
    """The folder of a PyTorch that is new enough to build against.

    pip's isolated build hides the user's packages from ``sys.path``. Looking in their folder
    anyway saves downloading several GB for the sake of some headers.
    """
    for torch in distributions(name="torch", path=[*sys.path, sysconfig.get_path("platlib")]):
        if tuple(map(int, torch.version.split(".")[:2])) >= (2, 10):
            return Path(torch.locate_file("torch"))
    return None


def library(name: str, sources: str, flags: list[str], optional: bool = False) -> Extension:
    """Describes one of the libraries that mmdet_matrixnets/ops/_library.py chooses among."""
    files = sorted(map(str, Path("csrc").glob(sources)))
    return Extension(
        f"mmdet_matrixnets.ops.{name}",
        ["csrc/ops.cpp", *files],
        depends=sorted(map(str, Path("csrc").rglob("*h"))),
        libraries=["torch_cpu"],
        define_macros=[TORCH_TARGET],
        extra_compile_args=["-std=c++17", "-O3", *flags],
        py_limited_api=True,
        optional=optional,
    )


def cpu_libraries() -> list[Extension]:
    """One library for any processor and, on x86-64, one for those with AVX2."""
    flags = ["-g0", "-fvisibility=hidden", "-ffp-contract=off", "-fno-math-errno"]
    builds = {"_cpu": flags}
    if platform.machine() == "x86_64":
        builds["_cpu_avx2"] = [*flags, "-mavx2", "-mfma", "-mf16c"]
    return [library(name, "cpu/*.cpp", options) for name, options in builds.items()]


def find_nvcc() -> str | None:
    """The nvcc of CUDA_HOME, else of the PATH, else of the toolkit's usual folder."""
    if os.environ.get("MATRIXNETS_CUDA") == "0":
        return None
    homes = [f"{home}/bin" for home in [os.environ.get("CUDA_HOME")] if home]
    return shutil.which("nvcc", path=os.pathsep.join([*homes, *os.get_exec_path(), USUAL_CUDA]))


def cuda_libraries() -> list[Extension]:
    """The CUDA library if it can be built, whether or not this machine has a GPU."""
    if NVCC is None or TORCH is None or not (TORCH / "lib/libtorch_cuda.so").exists():
        return []
    try:
        version = subprocess.check_output([NVCC, "--version"], text=True)
        listed = subprocess.check_output([NVCC, "--list-gpu-arch"], text=True)
        major = re.findall(r"release (\d+)", version)[0]
        # Code for x.0 runs on every x.y, and the newest PTX on GPUs that nvcc does not know.
        known = sorted({int(arch) for arch in re.findall(r"compute_(\d+)", listed)})
        archs = [a for a in known if a == OLDEST_GPU or (a > OLDEST_GPU and a % 10 == 0)]
        flags = [f"-gencode=arch=compute_{a},code=sm_{a}" for a in archs]
        flags.append(f"-gencode=arch=compute_{archs[-1]},code=compute_{archs[-1]}")
    except (OSError, subprocess.CalledProcessError, IndexError) as error:
        print(f"warning: not building the CUDA kernels with {NVCC}: {error}", file=sys.stderr)
        return []
    flags += ["-DMATRIXNETS_CUDA", "-DUSE_CUDA", "--fmad=false", "--cudart=static", "--threads=0"]
    flags += ["-Xcompiler=-fPIC,-fvisibility=hidden", "-ltorch_cuda"]
    return [library(f"_cuda{major}", "cuda/*.cu", flags, optional=True)]


class BuildOps(build_ext):
    """Builds the CPU libraries with the C++ compiler, and the CUDA one with nvcc."""

    def build_extensions(self) -> None:
        if TORCH is None:
            raise PlatformError(f"Compiling the ops needs PyTorch: pip install '{TORCH_RANGE}'")
        compiler = self.compiler.compiler_cxx[0]
        if shutil.which(compiler) is None:
            raise PlatformError(
                f"The C++ compiler `{compiler}` was not found. Install it (`apt install g++` or "
                "`dnf install gcc-c++`), or name another in the CXX variable."
            )
        super().build_extensions()

    def build_extension(self, ext: Extension) -> None:
        output = Path(self.get_ext_fullpath(ext.name))
        output.parent.mkdir(parents=True, exist_ok=True)
        # One command per library: the usual route would share object files between libraries
        # that compile the same sources with different flags.
        if ext.name.rpartition(".")[2].startswith("_cuda"):
            command = [str(NVCC)]
        else:
            command = [*self.compiler.compiler_cxx, "-fPIC"]
        command += ["-shared", *ext.sources, *ext.extra_compile_args, "-o", str(output)]
        command += [f"-D{name}={value}" for name, value in ext.define_macros]
        command += [f"-I{TORCH}/include", f"-L{TORCH}/lib"]
        command += [f"-l{name}" for name in ext.libraries]
        try:
            subprocess.run(command, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            # For an optional library, setuptools turns this into a warning and carries on.
            raise CompileError(str(error)) from error


class WithDataFiles(Distribution):
    """Editable installs take data files only from a distribution that has this method."""

    def has_data(self) -> bool:
        return True


TORCH = find_torch()
NVCC = find_nvcc()

setup(
    # pip reads this first, installs it into the build's environment, and runs this file again.
    setup_requires=[] if TORCH else [TORCH_RANGE],
    packages=[*find_packages(include=["mmdet_matrixnets*"]), "mmdet_matrixnets.configs"],
    package_dir={"mmdet_matrixnets": "mmdet_matrixnets", "mmdet_matrixnets.configs": "configs"},
    package_data={
        "mmdet_matrixnets.configs": ["**/*.py", "**/*.md", "**/*.yml"],
        "mmdet_matrixnets.evaluation": ["*.html"],
    },
    include_package_data=False,
    # A wheel's data and purelib folders are siblings, so these land in site-packages.
    data_files=[
        ("../purelib", ["startup/mmdet_matrixnets.pth", "startup/_mmdet_matrixnets_finder.py"])
    ],
    ext_modules=[*cuda_libraries(), *cpu_libraries()],
    distclass=WithDataFiles,
    cmdclass={"build_ext": BuildOps},
    options={"build_ext": {"parallel": 3}, "bdist_wheel": {"py_limited_api": "cp312"}},
)
