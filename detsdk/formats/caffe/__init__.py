"""Caffe's prototxt and caffemodel, with the layers that NNIE adds. Needs protobuf, but no Caffe."""

from pathlib import Path

import onnx

from detsdk.formats.caffe.net import read_net
from detsdk.formats.caffe.to_onnx import to_onnx

__all__ = ["read_graph"]


def read_graph(prototxt: Path) -> onnx.ModelProto:
    """The network of `prototxt`, with the weights of the caffemodel beside it."""
    return to_onnx(read_net(prototxt))
