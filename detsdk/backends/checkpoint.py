"""A training checkpoint, rebuilt as a graph and run by ONNX Runtime."""

from pathlib import Path

from detsdk.backends.base import Backend, RunOptions
from detsdk.backends.ort import OrtBackend
from detsdk.formats.checkpoint import read_graph


def load(path: Path, options: RunOptions) -> Backend:
    return OrtBackend(read_graph(path).SerializeToString(), options)
