"""Supplies ``mmcv._ext`` when mmcv was installed without its compiled ops.

``mmdet_matrixnets.pth`` imports this module as Python starts, so the order in which a program
imports mmcv, mmdet and this package does not matter. Every program in the environment pays for
that, which is why this module stands outside the package and imports nothing until asked.
"""

import sys

TYPE_CHECKING = False  # Importing typing would slow every start of Python.
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType


class MmcvOpsFinder:
    """Finds and loads the stand-in. It is asked last, so a compiled mmcv wins."""

    def find_spec(self, name: str, path: object, target: object = None) -> "ModuleSpec | None":
        if name != "mmcv._ext":
            return None
        from importlib.machinery import ModuleSpec

        return ModuleSpec(name, self, origin="mmdet_matrixnets")  # type: ignore[arg-type]

    def create_module(self, spec: "ModuleSpec") -> None:
        """Leaves it to Python to create an empty module."""

    def exec_module(self, module: "ModuleType") -> None:
        from mmdet_matrixnets.compat.mmcv_ext import find_op

        vars(module)["__getattr__"] = find_op


sys.meta_path.append(MmcvOpsFinder())
