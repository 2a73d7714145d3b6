"""PyTorch's own layers as ONNX nodes, with batch norm folded into the convolution before it."""

from dataclasses import dataclass, replace

import numpy as np

from detsdk.arrays import Floats
from detsdk.errors import UnsupportedModelError
from detsdk.formats.checkpoint.module import Module
from detsdk.formats.onnx_builder import GraphBuilder, fold_focus, scale_outputs

CONVOLUTIONS = ("Conv2d", "ConvTranspose2d", "DWConvTranspose2d")
_MAX_WINDOW = 64


@dataclass(frozen=True)
class Feature:
    """A feature map in the graph being built."""

    name: str
    channels: int
    stride: float

    def renamed(self, name: str) -> "Feature":
        return replace(self, name=name)


def norm_terms(norm: Module) -> tuple[Floats, Floats]:
    """Batch norm as a gain and an offset per channel."""
    gain = 1 / np.sqrt(norm.tensor("running_var") + np.float32(norm.setting("eps")))
    offset = np.zeros_like(gain)
    if norm.has_tensor("weight"):
        gain, offset = gain * norm.tensor("weight"), norm.tensor("bias")
    return gain, offset - norm.tensor("running_mean") * gain


def convolve(
    graph: GraphBuilder,
    conv: Module,
    x: Feature,
    norm: tuple[Floats, Floats] | None = None,
    *,
    focus: bool = False,
    output: str | None = None,
) -> Feature:
    if conv.kind not in CONVOLUTIONS or conv.setting("padding_mode", "zeros") != "zeros":
        raise unknown(conv)
    weights, groups = conv.tensor("weight"), int(conv.setting("groups"))
    strides, padding = _window(conv, "stride"), _window(conv, "padding")
    transposed = conv.kind != "Conv2d"
    channels = weights.shape[1] * groups if transposed else weights.shape[0]
    bias = conv.tensor("bias") if conv.has_tensor("bias") else np.zeros(channels, np.float32)
    if norm is not None:
        gain, offset = norm
        weights, bias = scale_outputs(weights, gain, groups, transposed), bias * gain + offset
    if focus:
        if groups != 1 or conv.pair("dilation") != [1, 1]:
            raise unknown(conv)
        weights, strides, padding = fold_focus(weights), [2 * s for s in strides], [2 * p for p in padding]
    if (len(weights) if transposed else weights.shape[1] * groups) != x.channels:
        raise ValueError(f"{conv.path} has no weights for the {x.channels} channels that reach it")
    extra = {"output_padding": _window(conv, "output_padding")} if transposed else {}
    name = graph.op(
        "ConvTranspose" if transposed else "Conv",
        x.name,
        weights,
        bias,
        output=output,
        kernel_shape=weights.shape[2:],
        strides=strides,
        pads=padding * 2,
        dilations=_window(conv, "dilation"),
        group=groups,
        **extra,
    )
    return Feature(name, channels, x.stride / strides[0] if transposed else x.stride * strides[0])


def max_pool(graph: GraphBuilder, pool: Module, x: Feature) -> Feature:
    if pool.pair("dilation") != [1, 1]:
        raise unknown(pool)
    strides = _window(pool, "stride")
    name = graph.op(
        "MaxPool",
        x.name,
        kernel_shape=_window(pool, "kernel_size"),
        strides=strides,
        pads=_window(pool, "padding") * 2,
        ceil_mode=int(bool(pool.setting("ceil_mode"))),
    )
    return Feature(name, x.channels, x.stride * strides[0])


def upsample(graph: GraphBuilder, layer: Module, x: Feature) -> Feature:
    if layer.setting("mode") != "nearest" or layer.setting("scale_factor") not in (2, (2, 2)):
        raise unknown(layer)
    return Feature(graph.upsample_nearest(x.name, 2, 2), x.channels, x.stride / 2)


def activation(graph: GraphBuilder, layer: Module, x: Feature) -> Feature:
    match layer.kind:
        case "SiLU" | "Swish":
            return x.renamed(graph.silu(x.name))
        case "ReLU":
            return x.renamed(graph.op("Relu", x.name))
        case "ReLU6":
            return x.renamed(graph.clip(x.name, 0, 6))
        case "LeakyReLU":
            return x.renamed(graph.op("LeakyRelu", x.name, alpha=float(layer.setting("negative_slope"))))
        case "Hardswish":
            return x.renamed(graph.hard_swish(x.name))
        case "Identity" | "Dropout":
            return x
    raise unknown(layer)


def unknown(module: Module) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"The checkpoint's block {module.path} is a {module.record.name}, which detsdk cannot rebuild as it is "
        "set up. Export the model to ONNX with its training repository, and give detsdk that file."
    )


def _window(layer: Module, setting: str) -> list[int]:
    if isinstance(layer.setting(setting), str):
        raise unknown(layer)
    values = layer.pair(setting)
    if not all(0 <= value <= _MAX_WINDOW for value in values):
        raise ValueError(f"{layer.path} has the {setting} {values}")
    return values
