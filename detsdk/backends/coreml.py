"""A Core ML package, read into a graph and run by ONNX Runtime, since Core ML runs only on Apple's systems."""

from pathlib import Path

from detsdk.backends.base import Backend, RunOptions
from detsdk.backends.ort import OrtBackend
from detsdk.formats.coreml import read_graph


def load(path: Path, options: RunOptions) -> Backend:
    return OrtBackend(read_graph(path).SerializeToString(), options, emulates="coreml")
