"""Detection on arrays needs none of OpenCV, Pillow and PyAV. One that is missing is an error on first use."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from detsdk.errors import MissingDependencyError


@contextmanager
def importing(package: str) -> Iterator[None]:
    """Around imports that need `package`, as pip names it."""
    try:
        yield
    except MissingDependencyError:
        raise
    except ImportError as error:
        raise MissingDependencyError(
            f"This needs {package}, which cannot be imported ({error}). Run: pip install {package}"
        ) from error


class _MissingOpenCv:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # as debuggers and pickle ask
            raise AttributeError(name)
        with importing("opencv-python-headless"):
            return getattr(importlib.import_module("cv2"), name)


if TYPE_CHECKING:
    import cv2
else:
    try:
        import cv2
    except ModuleNotFoundError:  # one that is there but broken is reported, not replaced by slower code
        cv2 = _MissingOpenCv()

HAS_OPENCV = not isinstance(cv2, _MissingOpenCv)
