"""The ``matrixnets`` command.

Each verb is a module with ``add_arguments`` and ``run``, which calls into ``apis``. None imports
PyTorch before it runs, so that ``--help`` answers at once.
"""

import argparse
import atexit
import errno
import gc
import logging
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

from ..errors import DivergenceError, InputError, printable

_VERBS = {
    "demo": "train on generated strips, and find their long scratches whole",
    "train": "train a detector",
    "test": "evaluate a checkpoint",
    "predict": "detect objects in images, folders and videos",
    "analyze": "draw a data set's boxes over the matrix, and fit a config to them",
    "export": "write a checkpoint as ONNX, decoding and suppression included",
    "convert": "convert a checkpoint of the authors' implementation",
}


def main(argv: Sequence[str] | None = None) -> None:
    """Run a verb; ``argv`` defaults to the process's arguments."""
    argv = list(sys.argv[1:] if argv is None else argv)
    # torch.distributed.launch puts this before the verb, and also sets LOCAL_RANK.
    argv = argv[1:] if argv and argv[0].startswith(("--local-rank=", "--local_rank=")) else argv
    parser = argparse.ArgumentParser("matrixnets", description="MatrixNets for MMDetection.")
    version = import_module("..", __name__).__version__ if "--version" in argv else ""
    parser.add_argument("--version", action="version", version=version)
    verbs = parser.add_subparsers(title="verbs", required=True, metavar="VERB")
    for name, summary in _VERBS.items():
        verb = import_module(f".{name}", __name__)
        verb_parser = verbs.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
        verb.add_arguments(verb_parser)
        if argv[:1] == [name]:
            # Options may stand between the positional arguments.
            _run(verb, verb_parser.parse_intermixed_args(argv[1:]), resumes=name == "train")
            return
    parser.parse_args(argv)


def _skip_last_collection() -> None:
    """On exit, Python would spend most of a second searching PyTorch's objects for cycles."""
    if "triton" not in sys.modules:  # It would print its uncollected objects as leaks.
        gc.freeze()


def _run(verb: ModuleType, args: argparse.Namespace, resumes: bool) -> None:
    remedy = "repeat the command" + " with --resume" * resumes
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # Our own message names the file.
    atexit.register(_skip_last_collection)
    try:
        verb.run(args)
    except KeyboardInterrupt:
        print(
            f"matrixnets: interrupted. Finished files are kept; to go on, {remedy}.",
            file=sys.stderr,
        )
        sys.exit(128 + signal.SIGINT)
    except (InputError, DivergenceError, OSError) as error:
        # An error in a data loader's worker arrives with that worker's traceback as its message.
        message = str(error).rpartition("errors.InputError: ")[2].strip()
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            message += f". Make room, and {remedy}."
        sys.exit("matrixnets: error: " + "\n".join(map(printable, message.split("\n"))))
