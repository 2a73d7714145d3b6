"""The ONNX graph that TensorRT builds well: a free batch, one decoded output and no computed shapes."""

import shlex
from pathlib import Path

import numpy as np

from detsdk.arrays import Size
from detsdk.backends.base import RunOptions
from detsdk.backends.ort import OrtBackend
from detsdk.errors import DetsdkError, VerificationError
from detsdk.export.agreement import TOLERANCES
from detsdk.export.graph import set_size, unsupported
from detsdk.export.layouts import add_layout
from detsdk.export.rewrites.half import compute_in_float16
from detsdk.export.rewrites.shuffle import gathers_to_transposes
from detsdk.export.targets import Job, Target, Written
from detsdk.export.targets.onnx import save_onnx
from detsdk.formats.onnx_builder import INPUT_NAME
from detsdk.pipeline.generated import generated_scene
from detsdk.pipeline.letterbox import Letterbox
from detsdk.pipeline.tensor import TensorFormat, TensorWriter
from detsdk.spec import ModelSpec

# Each of these is one TensorRT layer, and none computes a shape while the engine runs.
_OPERATORS = {
    "Conv", "ConvTranspose", "BatchNormalization", "MaxPool", "AveragePool", "GlobalAveragePool", "Resize",
    "Pad", "Concat", "Slice", "Reshape", "Transpose", "Identity", "Add", "Sub", "Mul", "Div", "Sigmoid",
    "Tanh", "Softplus", "Relu", "LeakyRelu", "PRelu", "Clip", "HardSigmoid",
}  # fmt: skip
_CHECKED_BATCH = 3
_LARGEST_BATCH = 8


def write(job: Job) -> Written:
    graph, spec = job.graph, job.spec
    assert spec.size is not None
    set_size(graph, spec.size, batch="batch")
    gathers_to_transposes(graph)
    for node in graph.graph:
        if node.op_type not in _OPERATORS or node.domain:
            raise unsupported(node, "the TensorRT target")
    if spec.precision == "fp16":
        compute_in_float16(
            graph
        )  # before the decoding is added: beyond 512 px, float16 steps by half a pixel
    add_layout(graph, spec)
    set_size(graph, spec.size, batch="batch")
    path = save_onnx(graph, spec, job.folder / f"{job.stem}-tensorrt.onnx")

    command = _trtexec(job.destination / path.name, spec.size)
    facts = {"trtexec": command, "batches": [1, _CHECKED_BATCH], "batch_error": _batch_error(path, spec)}
    verified = f"Verified on ONNX Runtime at batch 1 and {_CHECKED_BATCH}. TensorRT itself did not run."
    return Written(path, (verified, "Build the engine on the GPU that will run it:", command), dict(facts))


def _trtexec(model: Path, size: Size) -> str:
    batches = {"min": 1, "opt": 1, "max": _LARGEST_BATCH}
    shapes = [f"--{end}Shapes={INPUT_NAME}:{batch}x3x{size[1]}x{size[0]}" for end, batch in batches.items()]
    files = [f"--onnx={model}", f"--saveEngine={model.with_suffix('.engine')}"]
    # TensorRT 11 always takes its types from the graph, and 10 does so when asked.
    return shlex.join(["trtexec", *files, *shapes, "--stronglyTyped"])


def _batch_error(path: Path, spec: ModelSpec) -> float:
    """How far different pictures come out in one batch from how they come out alone."""
    assert spec.size is not None
    writer, whole = TensorWriter(TensorFormat()), Letterbox(spec.size, spec.size, spec.size)
    pictures = (generated_scene(spec.size, seed).picture for seed in range(_CHECKED_BATCH))
    tensors = [writer.write(picture, whole).copy() for picture in pictures]
    complaint = f"The tensorrt export is wrong at batch {_CHECKED_BATCH}, so nothing was written."
    remedy = "Its source is bound to one image at a time: export from the .pt checkpoint."
    backend = OrtBackend(path, RunOptions(threads=1))
    try:
        alone = np.concatenate([backend.run(tensor, spec.outputs)[0] for tensor in tensors])
        (together,) = backend.run(np.concatenate(tensors), spec.outputs)
    except DetsdkError as failure:
        raise VerificationError(f"{complaint} {remedy} ({failure})") from failure
    finally:
        backend.close()
    # Scores are at most 1, so for them this is the plain difference. For pixels it is the relative one.
    error = (
        np.abs(together - alone) / np.maximum(np.abs(alone), 1) if together.shape == alone.shape else np.inf
    )
    if not np.max(error) <= TOLERANCES[spec.precision].score:
        raise VerificationError(f"{complaint} {remedy}")
    return float(np.max(error))


TARGET = Target(write, layouts=("decoded",), precisions=("fp32", "fp16"), fixed_size=True)
