"""TorchScript, read into a graph and run by ONNX Runtime, since torch.jit.load would run the file's code."""

from pathlib import Path

from detsdk.backends.base import Backend, RunOptions
from detsdk.backends.ort import OrtBackend
from detsdk.formats.torchscript import read_graph


def load(path: Path, options: RunOptions) -> Backend:
    return OrtBackend(read_graph(path).SerializeToString(), options, emulates="torchscript")
