"""The one place where ONNX Runtime is loaded."""

import os
from pathlib import Path
from typing import Any

from sightly.errors import SightlyError


def open_session(model: Path | bytes, threads: int) -> Any:
    """A session whose every run uses `threads` threads. Runs may overlap."""
    # Its official builds report usage to Microsoft unless this is set before they load.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Otherwise idle threads spin between runs, on cores that decoding needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its errors share no base class
        version = onnxruntime.__version__
        raise SightlyError(f"ONNX Runtime {version} cannot load the model: {error}") from error
