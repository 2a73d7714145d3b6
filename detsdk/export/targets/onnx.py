"""ONNX, with the spec in its metadata."""

from collections.abc import Iterator
from pathlib import Path

import onnx_ir as ir

from detsdk.arrays import Array
from detsdk.errors import OptionError
from detsdk.export.graph import set_size, to_proto
from detsdk.export.int8 import quantise
from detsdk.export.layouts import add_layout
from detsdk.export.rewrites.floats import store_weights_as_float16
from detsdk.export.rewrites.stem import stem_as_space_to_depth
from detsdk.export.rewrites.upsample import convolve_before_upsampling
from detsdk.export.targets import Job, Target, Written
from detsdk.media.image import load_image
from detsdk.pipeline.letterbox import Letterbox
from detsdk.pipeline.tensor import TensorFormat, TensorWriter
from detsdk.spec import ModelSpec


def write(job: Job) -> Written:
    if job.spec.precision == "int8":
        stem_as_space_to_depth(job.graph)  # the integer kernels are slow on three channels
        set_size(job.graph, job.spec.size)
        quantise(job.graph, _calibration_tensors(job))
    else:
        convolve_before_upsampling(job.graph)
    if job.spec.precision == "fp16":
        store_weights_as_float16(job.graph)
    add_layout(job.graph, job.spec)
    set_size(job.graph, job.spec.size)
    return Written(save_onnx(job.graph, job.spec, job.folder / f"{job.stem}.onnx"))


def _calibration_tensors(job: Job) -> Iterator[Array]:
    if not job.calibration:
        raise OptionError(
            "int8 needs value ranges. Pass calibration= (--calibration) with a folder of 20 to 50 typical images."
        )
    writer, size = TensorWriter(TensorFormat(channels=job.spec.channels)), job.spec.size or job.spec.long_side
    for image in map(load_image, job.calibration):
        yield writer.write(image, Letterbox.fit((image.shape[1], image.shape[0]), size, job.spec.alignment))


def save_onnx(model: ir.Model, spec: ModelSpec, path: Path) -> Path:
    path.write_bytes(to_proto(model, spec.to_metadata()).SerializeToString())
    return path


TARGET = Target(
    write, layouts=("planes", "rows", "decoded"), precisions=("fp32", "fp16", "int8"), calibrated=("int8",)
)
