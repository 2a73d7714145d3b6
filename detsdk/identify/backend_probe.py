"""Connects a backend to the preprocessing and the probe, in the tensor that the backend takes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from detsdk.arrays import Array, Floats, Size
from detsdk.backends.base import Backend
from detsdk.errors import UnsupportedModelError
from detsdk.formats.metadata import stated
from detsdk.formats.stem import Stem
from detsdk.pipeline.letterbox import Letterbox
from detsdk.pipeline.tensor import TensorWriter
from detsdk.probing import (
    Outputs,
    Probe,
)
from detsdk.probing.listing import Listing
from detsdk.probing.probe import ProbedModel
from detsdk.spec import MAX_CANVAS_SIDE, Preprocess


def check_takes_images(backend: Backend) -> None:
    """Refuse a model whose input is not a batch of images of a usable size."""
    taken = backend.input
    if len(taken.shape) != 4 or taken.channels not in (1, 3):
        raise UnsupportedModelError(
            f"The model takes the shape {taken.shape}, but a detector takes a batch of colour or grey images."
        )
    if any(side and side > MAX_CANVAS_SIDE for side in taken.sides):
        raise UnsupportedModelError(
            f"The model's input {taken.shape} is over the limit of {MAX_CANVAS_SIDE} a side."
        )


def adapted(preprocess: Preprocess, backend: Backend) -> Preprocess:
    """Return a family's preprocessing, with the channels and their order as the model's input fixes them."""
    taken = backend.input
    if taken.dtype == np.uint8 and taken.channels == 3 and not (taken.channel_order or taken.quantised):
        raise UnsupportedModelError(
            "The model takes uint8 pixels and nothing states their channel order. Put its spec beside it."
        )
    return replace(
        preprocess,
        channels=1 if taken.channels == 1 else 3,
        channel_order=taken.channel_order or preprocess.channel_order,
    )


def tensor_writer(backend: Backend, preprocess: Preprocess) -> TensorWriter:
    """Make the writer of this backend's input tensor."""
    taken = backend.input
    return TensorWriter(preprocess, taken.channels_last, taken.dtype == np.uint8, taken.reverses_channels)


def probe_of(
    backend: Backend,
    preprocess: Preprocess,
    canvas: Size,
    names: Sequence[str],
    images: Sequence[Path] = (),
    stem: Stem | None = None,
    file_bytes: int = 0,
    listing: Listing = Listing(),  # noqa: B008
) -> Probe:
    """Make a probe of `backend`. It runs one picture, so a canvas that the model cannot take raises InferenceError."""
    batch = backend.input.shape[0] or 1

    def fed(preprocess: Preprocess, canvas: Size) -> Callable[[Array], Outputs]:
        writer, whole = tensor_writer(backend, preprocess), Letterbox(canvas, canvas, canvas)

        def run(picture: Array) -> Outputs:
            outputs = backend.run(writer.write(picture, whole).repeat(batch, axis=0), names)
            return {name: _first_image(output, batch) for name, output in zip(names, outputs, strict=True)}

        return run

    model = ProbedModel(
        fed,
        partial(stated, backend.metadata),
        has_fixed_size=backend.input.fixed_size is not None,
        photographs=images,
        starts_with_convolution=stem.starts_with_convolution if stem else None,
        file_bytes=file_bytes,
        widest_kernel=stem.widest_kernel if stem else 0,
        listing=listing,
    )
    probe = Probe(model, preprocess, canvas)
    probe.shapes  # noqa: B018
    return probe


def _first_image(output: Array, batch: int) -> Floats:
    """Take an output's first image as float32. One that cannot be a head becomes empty."""
    output = np.asarray(output)
    if output.ndim in (1, 2) and batch == 1:  # a list of boxes may have no batch axis
        output = output[None]
    if output.dtype.kind not in "fiu" or output.shape[:1] != (batch,):
        return np.empty((*output.shape, 0), np.float32)  # matches no layout
    if not np.isfinite(output).all():
        raise UnsupportedModelError("The model's outputs hold NaN or infinity, so its weights are damaged.")
    return np.asarray(output[0], np.float32)
