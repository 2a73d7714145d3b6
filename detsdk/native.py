"""The optional C extension in the repository's native/. Each of its kernels has a twin in NumPy."""

import importlib
import logging
from typing import Any

log = logging.getLogger("detsdk")

_INTERFACE = 1  # as in native/src/module.c


def load_kernels() -> Any:
    try:
        module = importlib.import_module("detsdk_native")
        if module.INTERFACE == _INTERFACE:
            return module
        reason = "it was built for another version of detsdk"
    except ModuleNotFoundError:
        return None
    except ImportError as error:
        reason = str(error)
    log.warning(
        "detsdk-native is not used: %s. In a clone of this version, run: pip install ./native", reason
    )
    return None


kernels = load_kernels()
"""None without it."""
