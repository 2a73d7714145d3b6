"""ONNX, with the spec in its metadata."""

from pathlib import Path

import onnx_ir as ir

from detsdk.export.graph import set_size, to_proto
from detsdk.export.layouts import add_layout
from detsdk.export.rewrites.floats import store_weights_as_float16
from detsdk.export.rewrites.upsample import convolve_before_upsampling
from detsdk.export.targets import Job, Target, Written
from detsdk.spec import METADATA_KEY, ModelSpec


def write(job: Job) -> Written:
    convolve_before_upsampling(job.graph)
    if job.spec.precision == "fp16":
        store_weights_as_float16(job.graph)
    add_layout(job.graph, job.spec)
    set_size(job.graph, job.spec.size)
    return Written(save_onnx(job.graph, job.spec, job.folder / f"{job.stem}.onnx"))


def save_onnx(model: ir.Model, spec: ModelSpec, path: Path) -> Path:
    """`stride` and `names` are there for loaders that were written for upstream's export."""
    metadata = {
        METADATA_KEY: spec.to_json(),
        "stride": str(spec.max_stride),
        "names": repr(dict(enumerate(spec.names))),
    }
    path.write_bytes(to_proto(model, metadata).SerializeToString())
    return path


TARGET = Target(write, layouts=("planes", "rows", "decoded"), precisions=("fp32", "fp16"))
