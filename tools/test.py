#!/usr/bin/env python3
"""The same as ``matrixnets test``."""

import sys

from mmdet_matrixnets.cli import main

if __name__ == "__main__":
    main(["test", *sys.argv[1:]])
