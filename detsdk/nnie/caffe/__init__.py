"""Caffe's prototxt and caffemodel, with the layers that NNIE adds. Needs protobuf, but no Caffe."""

from pathlib import Path

import onnx

from detsdk.nnie.caffe.net import BGR_INPUT, read_net
from detsdk.nnie.caffe.to_onnx import to_onnx


def read(prototxt: Path) -> tuple[onnx.ModelProto, None]:
    """The network of `prototxt`, with the weights of the caffemodel beside it."""
    net = read_net(prototxt)
    graph = to_onnx(net)
    if BGR_INPUT in net.inputs:
        graph.metadata_props.add(key="takes_bgr")
    return graph, None
