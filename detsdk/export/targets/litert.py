"""LiteRT, written directly from plain steps, with the spec in the file's metadata."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path

from detsdk.errors import OptionError
from detsdk.export.c import Adapter
from detsdk.export.c.adapters.litert import litert_adapter
from detsdk.export.target import Conversion, Target, Written
from detsdk.graph.edit import set_size
from detsdk.graph.litert.file import serialised
from detsdk.graph.litert.graph import Graph, halve_weights
from detsdk.graph.litert.translation import translate
from detsdk.graph.lowering import lower
from detsdk.graph.rewrites.means import means_to_convolutions
from detsdk.graph.rewrites.shortcuts import fold_shortcuts
from detsdk.graph.rewrites.upsample import convolve_before_upsampling
from detsdk.pipeline.letterbox import round_up
from detsdk.quantise.litert import LitertQuantiser
from detsdk.quantise.observing import calibration_tensors
from detsdk.spec import METADATA_KEY, ModelSpec


class LitertTarget(Target[Graph]):
    """Writes one .tflite file."""

    layouts = ("cells", "decoded")
    precisions = ("fp32", "fp16", "int8")

    @classmethod
    def fixes_canvas(cls, layout: str) -> bool:
        return layout == "decoded"

    def rewrite(self, model: Conversion) -> None:
        model.split_heads()
        model.rewrite(convolve_before_upsampling, fold_shortcuts)
        if model.cut_spec.precision == "int8" and model.layout != "cells":
            raise OptionError(
                "A decoded table would put pixels and scores on one 8-bit scale. "
                "Leave the layout out, or export at fp16."
            )

    def calibrate(self, model: Conversion) -> LitertQuantiser:
        inputs = partial(calibration_tensors, model.spec, model.calibration, channels_last=True)
        return LitertQuantiser(_translated(model), model.spec, inputs)

    def write(self, model: Conversion, quantised: Graph | None, folder: Path, cleanup: ExitStack) -> Written:
        graph, path = quantised or _translated(model), folder / f"{model.stem}.tflite"
        if model.cut_spec.precision == "fp16":
            halve_weights(graph)
        return Written(
            path,
            "TensorFlow Lite 2.14.0",
            lambda spec: path.write_bytes(serialised(graph, {METADATA_KEY: spec.to_json()})),
        )

    def adapter(self, path: Path, spec: ModelSpec) -> Adapter | None:
        return litert_adapter(path, spec)


def _translated(model: Conversion) -> Graph:
    """Restate the model in LiteRT's operators, whose maps have their channels last, as `cells` has."""
    spec = model.cut_spec
    trunk = set(model.graph.graph) if model.layout == "cells" else model.lay_out()
    side = round_up(spec.long_side, spec.alignment)
    set_size(model.graph, spec.size or (side, side))
    means_to_convolutions(model.graph)
    set_size(model.graph, spec.size or (side, side))
    return translate(lower(model.graph, "LiteRT", trunk), spec.size is None, spec.alignment)


TARGET = LitertTarget
