"""Lets `make test-upstream` run on Python 3.14, which lacks a function that MMEngine 0.10.7 calls."""

import pkgutil
from importlib.util import find_spec

if not hasattr(pkgutil, "find_loader"):
    pkgutil.find_loader = lambda name: getattr(find_spec(name), "loader", None)
