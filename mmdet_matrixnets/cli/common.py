"""The options that several verbs share."""

import argparse
from pathlib import Path
from typing import Any

from ..errors import InputError


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of both ``train`` and ``test``."""
    parser.add_argument("--data", type=Path, metavar="DIR", help="a folder of images and labels")
    parser.add_argument(
        "--work-dir", metavar="DIR", help="default: work_dirs/<name of config or data>"
    )
    add_model_arguments(parser)
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        default=[],
        metavar="KEY=VALUE",
        help="override settings, such as model.layout.layers=13",
    )
    parser.add_argument(
        "--launcher",
        choices=["none", "pytorch", "slurm", "mpi"],
        help="what started the processes; torchrun is detected",
    )
    # torch.distributed.launch passes this, and also sets LOCAL_RANK, which is what MMEngine reads.
    parser.add_argument(
        "--local-rank", "--local_rank", default=argparse.SUPPRESS, help=argparse.SUPPRESS
    )


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--amp", action="store_true", help="use mixed precision, on GPU or CPU")
    parser.add_argument(
        "--scale", type=float, metavar="F", help="resize every image by F; 1 keeps all detail"
    )


def add_runtime_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--runtime",
        choices=["onnxruntime", "openvino"],
        help="what runs an exported file; default: onnxruntime",
    )


def keywords(args: argparse.Namespace) -> dict[str, Any]:
    """Return the arguments of ``train`` or ``test`` as those of the function behind it."""
    from mmengine.config import DictAction  # It imports PyTorch.

    if odd := [word for word in args.cfg_options if "=" not in word]:
        raise InputError(f"--cfg-options takes KEY=VALUE, unlike {odd[0]!r}; put it last")
    parsed = argparse.Namespace()
    DictAction([], "cfg_options")(argparse.ArgumentParser(), parsed, args.cfg_options)
    return {key: value for key, value in vars(args).items() if key != "local_rank"} | vars(parsed)
