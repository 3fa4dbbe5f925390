"""Import the two runtimes so that they send nothing.

ONNX Runtime 1.32 reports its sessions to Microsoft, unless a variable is set before it starts.
OpenVINO 2026 reports its import to an analytics service, unless a package of its own is missing.
"""

import os
import sys
from importlib import import_module
from typing import Any

from ..errors import InputError


def import_onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return import_module("onnxruntime")


def import_openvino() -> Any:
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    try:
        return import_module("openvino")
    except ImportError as error:
        raise InputError(f"OpenVINO is missing ({error}); run `pip install openvino`") from None
    finally:
        if sys.modules["openvino_telemetry"] is None:
            del sys.modules["openvino_telemetry"]
