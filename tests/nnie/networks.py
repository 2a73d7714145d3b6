"""Small Caffe networks written as text, and two ways to run them: ours, and MNN's Caffe reader."""

import json
import subprocess
import sys

import numpy as np
import pytest

from detsdk.backends import RunOptions, open_backend
from detsdk.formats.model_file import read_model
from detsdk.nnie.caffe.net import read_prototxt, write_net
from detsdk.nnie.caffe.shapes import trace


def layer(name, kind, bottoms, settings="", tops=None):
    ends = [f'bottom: "{blob}"' for blob in bottoms.split()] + [
        f'top: "{blob}"' for blob in (tops or name).split()
    ]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(ends)} {settings} }}\n'


def convolution(name, bottom, outputs, settings="kernel_size: 1", kind="Convolution"):
    return layer(name, kind, bottom, f"convolution_param {{ num_output: {outputs} {settings} }}")


def write_text(path, shape, *layers):
    sides = " ".join(f"dim: {side}" for side in shape)
    path.write_text(f'input: "data"\ninput_shape {{ {sides} }}\n' + "".join(layers), encoding="utf-8")
    return path


def write_model(path, shape, *layers):
    """With random weights, which are returned by layer."""
    net, random = read_prototxt(write_text(path, shape, *layers)), np.random.default_rng(0)
    for step in trace(net):
        low = 0.5 if step.layer.kind == "BatchNorm" else -1
        step.layer.blobs = [random.uniform(low, 1, sides).astype(np.float32) for sides in step.weights]
    write_net(net, path)
    return {item.name: item.blobs for item in net.layers}


def noise(shape):
    return np.random.default_rng(1).normal(size=shape).astype(np.float32)


def run(path, tensor):
    backend = open_backend(read_model(path), RunOptions(1))
    return dict(zip(backend.output_names, backend.run(tensor, backend.output_names), strict=True))


def run_with_mnn(prototxt, tensor, names, folder):
    mnn = pytest.importorskip("MNN")
    # The native converter, since MNN's own command reports to its vendor.
    child = "import json, sys, _tools; _tools.mnnconvert(json.load(sys.stdin))"
    files = ["--prototxt", str(prototxt), "--modelFile", str(prototxt.with_suffix(".caffemodel"))]
    arguments = json.dumps(["mnnconvert", "-f", "CAFFE", *files, "--MNNModel", "read.mnn"])
    done = subprocess.run(
        [sys.executable, "-c", child], input=arguments, cwd=folder, capture_output=True, text=True
    )
    assert (folder / "read.mnn").exists(), done.stdout
    module = mnn.nn.load_module_from_file(str(folder / "read.mnn"), [], list(names), thread_num=1)
    given = mnn.expr.const(np.ascontiguousarray(tensor), list(tensor.shape), mnn.expr.NCHW)
    results = [mnn.expr.convert(result, mnn.expr.NCHW) for result in module.forward([given])]
    return {name: result.read().copy() for name, result in zip(names, results, strict=True)}


def assert_close(found, expected, tolerance=1e-4):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        assert found[name].shape == values.shape, name
        np.testing.assert_allclose(found[name], values, atol=tolerance, rtol=tolerance, err_msg=name)
