"""Builds the C extension of this checkout, and switches it on and off in a running process."""

import importlib.util
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

from detsdk import native

SOURCE = Path(__file__).parents[1] / "native"


def build_kernels(folder: Path) -> ModuleType:
    """With pip, into `folder`/site. It builds a copy, so that no object file of an earlier build is reused."""
    copy = shutil.copytree(SOURCE, folder / "source", ignore=shutil.ignore_patterns("build", "*.egg-info"))
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", folder / "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, copy], check=True)
    return importlib.util.module_from_spec(PathFinder.find_spec("detsdk_native", [str(folder / "site")]))


@contextmanager
def using(kernels: ModuleType | None) -> Iterator[None]:
    before, native.kernels = native.kernels, kernels
    try:
        yield
    finally:
        native.kernels = before
