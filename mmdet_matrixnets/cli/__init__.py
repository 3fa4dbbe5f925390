"""The ``matrixnets`` command. Each verb is a module with ``add_arguments`` and ``run``."""

import argparse
import errno
import importlib
import sys
from collections.abc import Sequence

from .. import __version__
from ..errors import DivergenceError, InputError, printable

_VERBS = {
    "demo": "train and test a small model on generated scenes",
    "train": "train a config",
    "test": "evaluate a checkpoint",
    "predict": "detect objects in images and folders",
    "analyze": "draw a data set's boxes over the matrix, and fit a config to them",
    "export": "write a checkpoint as ONNX, decoding and suppression included",
    "convert": "convert a checkpoint of the authors' implementation",
}


def main(argv: Sequence[str] | None = None) -> None:
    """Run a verb; ``argv`` defaults to the process's arguments."""
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser("matrixnets", description="MatrixNets for MMDetection.")
    parser.add_argument("--version", action="version", version=__version__)
    verbs = parser.add_subparsers(title="verbs", required=True, metavar="VERB")
    for name, summary in _VERBS.items():
        verb_parser = verbs.add_parser(name, help=summary, description=summary.capitalize() + ".")
        # Importing MMDetection takes seconds, so only the verb that was asked for is loaded.
        if list(argv[:1]) == [name]:
            importlib.import_module("..register", __name__)
            verb = importlib.import_module(f"{__name__}.{name}")
            verb.add_arguments(verb_parser)
            verb_parser.set_defaults(run=verb.run)
    args = parser.parse_args(argv)
    try:
        args.run(args)
    except (InputError, DivergenceError, OSError) as error:
        # An error in a data loader's worker arrives with that worker's traceback as its message.
        lines = str(error).rpartition("errors.InputError: ")[2].strip().split("\n")
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            lines.append("Make room; `matrixnets train` then continues with --resume.")
        sys.exit("matrixnets: error: " + "\n".join(map(printable, lines)))
