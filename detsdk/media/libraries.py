"""Pillow and PyAV are imported on first use, so that detection on arrays needs neither."""

from collections.abc import Iterator
from contextlib import contextmanager

from detsdk.errors import MissingDependencyError


@contextmanager
def importing(package: str) -> Iterator[None]:
    """Around imports that need `package`, as pip names it."""
    try:
        yield
    except ImportError as error:
        raise MissingDependencyError(
            f"This needs {package}, which cannot be imported ({error}). Run: pip install {package}"
        ) from error
