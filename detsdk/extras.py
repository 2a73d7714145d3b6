"""Imports optional packages, or says how to install them."""

import importlib
from types import ModuleType

from detsdk.errors import MissingDependencyError


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, which the extra named `extra` provides."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingDependencyError(
            f'This needs {module}, which cannot be imported ({error}). Run: pip install "detsdk[{extra}]"'
        ) from error
