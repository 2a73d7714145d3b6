"""TNN's files, read into a graph and run by ONNX Runtime: TNN has no Python runtime to install."""

from pathlib import Path

from detsdk.backends.base import Backend, RunOptions
from detsdk.backends.ort import OrtBackend
from detsdk.formats.tnn import read_graph


def load(path: Path, options: RunOptions) -> Backend:
    return OrtBackend(read_graph(path).SerializeToString(), options, emulates="tnn")
