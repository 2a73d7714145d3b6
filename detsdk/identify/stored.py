"""Finds the spec that travels with a model, and makes sure that it still describes that model."""

from dataclasses import replace
from pathlib import Path

from detsdk.backends.base import Backend
from detsdk.errors import ModelFileError, OptionError
from detsdk.files import read_text
from detsdk.formats.mnn_file import read_metadata
from detsdk.identify.given import ARGUMENT, Given, needs_no_anchors
from detsdk.identify.probe import Probe, tensor_format
from detsdk.identify.shapes import per_stride, tilings
from detsdk.spec import METADATA_KEY, PER_STRIDE_LAYOUTS, RAW_LAYOUTS, ModelSpec, spec_path


def stored_spec(model: Path) -> ModelSpec | None:
    """The spec that can be read without loading the model."""
    if (path := spec_path(model)).exists():
        return ModelSpec.from_json(read_text(path, ModelFileError), f"spec file {path.name}")
    text = read_metadata(model).get(METADATA_KEY) if model.suffix.lower() == ".mnn" else None
    return ModelSpec.from_json(text, "spec inside the model") if text else None


def embedded_spec(model: Path, backend: Backend) -> ModelSpec | None:
    if METADATA_KEY not in backend.metadata:
        return None
    if model.suffix.lower() != ".pt":
        return ModelSpec.from_json(backend.metadata[METADATA_KEY], "spec inside the model")
    spec = ModelSpec.from_json(backend.metadata[METADATA_KEY], "checkpoint")
    unstated = dict.fromkeys(("channel_order", "pixel_max"), "the family's rule")
    if backend.metadata["imgsz"] == "None":
        unstated["long_side"] = "default"
    return replace(spec, sources={**spec.sources, **unstated})


def adopt(spec: ModelSpec, backend: Backend, given: Given) -> ModelSpec:
    """`spec`, with the caller's facts over its own."""
    tensor_format(backend, spec)
    if (size := backend.input.fixed_size) and size != spec.size:  # another tool fixed it since
        spec = replace(spec, size=size, sources={**spec.sources, "size": "graph"})
    # One small run: the shapes alone show whether the graph was edited after the spec was written.
    canvas = spec.size or (3 * spec.alignment, 2 * spec.alignment)
    if not set(spec.outputs) <= set(backend.output_names) or not _fits(spec, Probe(backend, canvas, spec)):
        raise ModelFileError(
            f"The {spec.sources['layout']} does not describe the model's outputs {list(backend.output_names)}. "
            "One of them was changed: export the model again."
        )
    return _overridden(spec, given)


def _fits(spec: ModelSpec, probe: Probe) -> bool:
    shapes = {name: output.shape for name, output in probe.first.items()}
    per_cell = len(spec.anchors[0]) if spec.anchors else None
    if spec.layout in PER_STRIDE_LAYOUTS:
        wanted = (spec.layout, spec.outputs, spec.strides, (per_cell or 0) * spec.values_per_anchor)
        return any(
            (found.layout, found.outputs, found.strides, found.channels) == wanted
            and found.per_cell in (None, per_cell)
            for found in per_stride(shapes, probe.canvas)
        )
    (shape,) = shapes.values()
    if len(shape) != 2:
        return False
    rows, values = shape[::-1] if spec.layout == "columns" else shape
    expected = [spec.values_per_anchor]
    if spec.layout == "columns":  # no objectness, and perhaps a visibility for each point
        expected = [spec.values_per_anchor - 1, spec.values_per_anchor - 1 + spec.landmarks]
    return values in expected and any(
        strides == spec.strides and per_cell in (None, count)
        for count, strides in tilings(rows, probe.canvas)
    )


def _overridden(spec: ModelSpec, given: Given) -> ModelSpec:
    if given.landmarks not in (None, spec.landmarks):
        raise OptionError(f"landmarks={given.landmarks} was given, but the model has {spec.landmarks}.")
    if given.names:
        if len(given.names) != len(spec.names):
            raise OptionError(
                f"names= holds {len(given.names)} names, but the model has {len(spec.names)} classes."
            )
        spec = replace(spec, names=given.names, sources={**spec.sources, "names": ARGUMENT})
    if given.anchors:
        if spec.anchors is None or spec.layout not in RAW_LAYOUTS:
            raise needs_no_anchors()
        anchors = given.anchors_for(len(spec.strides), len(spec.anchors[0]))
        spec = replace(spec, anchors=anchors, sources={**spec.sources, "anchors": ARGUMENT})
    return spec
