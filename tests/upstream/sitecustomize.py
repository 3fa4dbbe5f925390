"""Gives MMEngine 0.10.7 a function that Python 3.14 has dropped, for `make test-upstream`."""

import pkgutil
from importlib.util import find_spec

if not hasattr(pkgutil, "find_loader"):
    pkgutil.find_loader = lambda name: getattr(find_spec(name), "loader", None)
