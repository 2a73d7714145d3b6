"""Walks a checkpoint's layer list into a graph that ends at the head convolutions and carries its spec."""

import struct
import zipfile
import zlib
from pathlib import Path
from typing import Any

from detsdk.errors import DetsdkError, ModelFileError, UnsupportedModelError
from detsdk.formats.checkpoint import layers
from detsdk.formats.checkpoint.archive import Archive
from detsdk.formats.checkpoint.blocks import MAX_MODULES, BlockBuilder
from detsdk.formats.checkpoint.inert_pickle import Record, RefusedCallError
from detsdk.formats.checkpoint.layers import Feature
from detsdk.formats.checkpoint.module import Module
from detsdk.formats.checkpoint.numpy_values import plain
from detsdk.formats.onnx_builder import FREE_INPUT_SHAPE, INPUT_NAME, GraphBuilder
from detsdk.formats.onnx_proto import messages
from detsdk.spec import METADATA_KEY, ModelSpec, head_names

# The pickle decides every type and index, so a damaged one can fail in any of these ways.
_MALFORMED = (
    ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RuntimeError, EOFError,
    struct.error, zipfile.BadZipFile, zlib.error,
)  # fmt: skip


def read_graph(path: Path) -> messages.ModelProto:
    try:
        return _build(_network_in(Archive(path), path))
    except DetsdkError:
        raise
    except RefusedCallError as error:
        raise ModelFileError(
            f"{path} is refused as unsafe: its pickle calls {error}, and a model file may not run code. "
            "If you trust it, export it to ONNX with its training repository."
        ) from error
    except _MALFORMED as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ModelFileError(
            f"{path} is truncated, damaged or not a YOLOv5 checkpoint: {reason}. Copy it again."
        ) from error


def _network_in(archive: Archive, path: Path) -> Module:
    saved = archive.root
    if isinstance(saved, dict):
        saved = saved.get("ema") or saved.get("model")
    if not isinstance(saved, Record):
        raise UnsupportedModelError(
            f"{path.name} holds no network, at most a state_dict. Use the best.pt or last.pt that training wrote."
        )
    if saved.name.startswith("ultralytics."):
        raise UnsupportedModelError(
            f"{path.name} is an anchor-free Ultralytics checkpoint (YOLOv8, YOLO11 or YOLOv5u). Run "
            f"`yolo export model={path.name} format=onnx`, and load the ONNX file."
        )
    network = Module(saved, archive, "")
    return network["module"] if network.kind.endswith("DataParallel") else network


def _build(network: Module) -> messages.ModelProto:
    graph = GraphBuilder()
    blocks = BlockBuilder(graph)
    *body, head = network["model"].children
    if head.kind != "Detect" or "m" not in head:
        raise layers.unknown(head)
    if len(body) > MAX_MODULES:
        raise ValueError(f"it has over {MAX_MODULES:,} layers")
    features: list[Feature] = []
    for layer in body:
        inputs = _inputs_of(layer, features)
        if layer.kind == "Concat" and layer.setting("d") == 1:
            graph.scope = layer.path
            features.append(blocks.concat(inputs))
        elif len(inputs) == 1:
            features.append(blocks.apply(layer, inputs[0]))
        else:
            raise layers.unknown(layer)

    maps = _inputs_of(head, features)
    if maps != sorted(maps, key=lambda feature: feature.stride):
        raise layers.unknown(head)
    spec = _spec_of(network, head, tuple(int(feature.stride) for feature in maps))
    outputs: dict[str, Any] = {}
    for conv, feature, name in zip(head["m"].children, maps, spec.outputs, strict=True):
        graph.scope = conv.path
        channels = layers.convolve(graph, conv, feature, output=name).channels
        outputs[name] = (1, channels, f"height/{feature.stride:g}", f"width/{feature.stride:g}")
    return graph.model({INPUT_NAME: FREE_INPUT_SHAPE}, outputs, {METADATA_KEY: spec.to_json()})


def _inputs_of(layer: Module, features: list[Feature]) -> list[Feature]:
    sources = layer.setting("f", -1)
    if not features:
        return [Feature(INPUT_NAME, 3, 1)]
    if isinstance(sources, list | tuple) and len(sources) > len(features) + 8:
        raise ValueError(f"{layer.path} has more inputs than there are layers")
    return [features[index] for index in (sources if isinstance(sources, list | tuple) else [sources])]


def _spec_of(network: Module, head: Module, strides: tuple[int, ...]) -> ModelSpec:
    in_cells = head.tensor("anchors").reshape(len(strides), -1, 2).tolist()
    anchors = tuple(
        tuple((width * stride, height * stride) for width, height in level)
        for level, stride in zip(in_cells, strides, strict=True)
    )
    classes = int(head.setting("nc"))
    values = len(head["m"].children[0].tensor("weight")) / len(anchors[0])
    landmarks, remainder = divmod(values - 5 - classes, 2)
    if remainder or landmarks < 0 or set(head.record.state["_modules"]) != {"m"} or head.setting("nkpt"):
        raise layers.unknown(head)  # a fork's head, which decodes in some other way
    spec = ModelSpec(
        names=_class_names(network.setting("names"), classes),
        landmarks=int(landmarks),
        strides=strides,
        anchors=anchors,
        layout="planes",
        outputs=head_names(strides),
    )
    if fault := spec.fault():
        raise ValueError(fault)
    return spec


def _class_names(stored: Any, count: int) -> tuple[str, ...]:
    by_id = dict(enumerate(stored)) if isinstance(stored, list | tuple) else stored
    by_id = by_id if isinstance(by_id, dict) else {}
    names = (plain(by_id.get(index, by_id.get(str(index)))) for index in range(count))
    return tuple(
        str(name if isinstance(name, str | int | float) else index) for index, name in enumerate(names)
    )
