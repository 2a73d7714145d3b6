"""The optional C extension in the repository's native/. Each of its kernels has a twin in NumPy."""

import importlib
import logging
from typing import Any

log = logging.getLogger("detsdk")

_INTERFACE = 1  # as in native/src/module.c


def load_kernels() -> Any:
    try:
        module = importlib.import_module("detsdk_native")
    except ModuleNotFoundError:
        return None
    if module.INTERFACE == _INTERFACE:
        return module
    log.warning(
        "detsdk-native was built for another version of detsdk, so it is not used. "
        "In a clone of this version, run: pip install ./native"
    )
    return None


kernels = load_kernels()
"""None without it."""
