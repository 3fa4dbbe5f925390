#!/usr/bin/env python3
"""The same as ``matrixnets train``."""

import sys

from mmdet_matrixnets.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
