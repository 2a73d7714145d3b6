"""The blocks of YOLOv5 and YOLO5Face, rebuilt from their stored children. A new block is one method."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from detsdk.formats.checkpoint import layers
from detsdk.formats.checkpoint.layers import Feature
from detsdk.formats.checkpoint.module import Module
from detsdk.formats.onnx_builder import GraphBuilder

MAX_MODULES = 20_000
"""A pickle can repeat a module by reference, so a small file can describe an endless network."""
_MAX_WEIGHT_BYTES = 2_000_000_000  # ONNX files end at 2 GiB


class BlockBuilder:
    def __init__(self, graph: GraphBuilder) -> None:
        self._graph = graph
        self._visits = 0

    def apply(self, module: Module, x: Feature) -> Feature:
        self._visits += 1
        budget = min(module.archive.byte_budget, _MAX_WEIGHT_BYTES)
        if self._visits > MAX_MODULES or self._graph.constant_bytes > budget:
            raise ValueError(f"it unpacks to over {MAX_MODULES:,} modules or {budget:,} bytes of weights")
        self._graph.scope = module.path
        if module.kind in self._BLOCKS:
            return self._BLOCKS[module.kind](self, module, x)
        if module.kind in layers.CONVOLUTIONS:
            return layers.convolve(self._graph, module, x)
        layer = {"MaxPool2d": layers.max_pool, "Upsample": layers.upsample}.get(
            module.kind, layers.activation
        )
        return layer(self._graph, module, x)

    def concat(self, parts: Sequence[Feature]) -> Feature:
        if len({part.stride for part in parts}) != 1:
            raise ValueError("it joins feature maps of different sizes")
        name = self._graph.op("Concat", *(part.name for part in parts), axis=1)
        return Feature(name, sum(part.channels for part in parts), parts[0].stride)

    def _chain(self, module: Module, x: Feature, *names: str) -> Feature:
        for name in names:
            x = self.apply(module[name], x)
        return x

    def _add(self, first: Feature, second: Feature) -> Feature:
        return first.renamed(self._graph.op("Add", first.name, second.name))

    def _sequential(self, module: Module, x: Feature) -> Feature:
        steps = module.children[::-1]
        while steps:
            step = steps.pop()
            if (
                step.kind in layers.CONVOLUTIONS
                and steps
                and steps[-1].kind.endswith(("BatchNorm2d", "BatchNorm"))
            ):
                self._graph.scope = step.path
                x = layers.convolve(self._graph, step, x, layers.norm_terms(steps.pop()))
            else:
                x = self.apply(step, x)
        return x

    def _conv(self, module: Module, x: Feature, focus: bool = False) -> Feature:
        norm = layers.norm_terms(module["bn"]) if "bn" in module else None  # absent once fused
        return self.apply(module["act"], layers.convolve(self._graph, module["conv"], x, norm, focus=focus))

    def _focus(self, module: Module, x: Feature) -> Feature:
        return self._conv(module["conv"], x, focus=True)

    def _bottleneck(self, module: Module, x: Feature) -> Feature:
        y = self._chain(module, x, "cv1", "cv2")
        return self._add(x, y) if module.setting("add") else y

    def _bottleneck_csp(self, module: Module, x: Feature) -> Feature:
        # One batch norm follows the join of two convolutions, so each takes its share of it.
        gain, offset = layers.norm_terms(module["bn"])
        cut = len(module["cv3"].tensor("weight"))
        deep = self._chain(module, x, "cv1", "m")
        deep = layers.convolve(self._graph, module["cv3"], deep, (gain[:cut], offset[:cut]))
        shallow = layers.convolve(self._graph, module["cv2"], x, (gain[cut:], offset[cut:]))
        return self._chain(module, self.concat([deep, shallow]), "act", "cv4")

    def _c3(self, module: Module, x: Feature) -> Feature:
        joined = self.concat([self._chain(module, x, "cv1", "m"), self._chain(module, x, "cv2")])
        return self.apply(module["cv3"], joined)

    def _spp(self, module: Module, x: Feature) -> Feature:
        x = self.apply(module["cv1"], x)
        return self.apply(
            module["cv2"], self.concat([x, *(self.apply(pool, x) for pool in module["m"].children)])
        )

    def _sppf(self, module: Module, x: Feature) -> Feature:
        parts = [self.apply(module["cv1"], x)]
        for _ in range(3):
            parts.append(self.apply(module["m"], parts[-1]))
        return self.apply(module["cv2"], self.concat(parts))

    def _ghost_conv(self, module: Module, x: Feature) -> Feature:
        x = self.apply(module["cv1"], x)
        return self.concat([x, self.apply(module["cv2"], x)])

    def _ghost_bottleneck(self, module: Module, x: Feature) -> Feature:
        return self._add(self.apply(module["conv"], x), self.apply(module["shortcut"], x))

    def _stem(self, module: Module, x: Feature) -> Feature:
        x = self.apply(module["stem_1"], x)
        joined = self.concat(
            [self._chain(module, x, "stem_2a", "stem_2b"), self._chain(module, x, "stem_2p")]
        )
        return self.apply(module["stem_3"], joined)

    def _shuffle(self, module: Module, x: Feature) -> Feature:
        if module.setting("stride") == 1:
            half = x.channels // 2
            kept, x = (
                Feature(self._graph.slice_channels(x.name, start, start + half), half, x.stride)
                for start in (0, half)
            )
        else:
            kept = self.apply(module["branch1"], x)
        joined = self.concat([kept, self.apply(module["branch2"], x)])
        return joined.renamed(self._graph.shuffle_channels(joined.name, joined.channels, 2))

    def _blaze(self, module: Module, x: Feature) -> Feature:
        shortcut = self.apply(module["shortcut"], x) if module.setting("use_pool") else x
        return self.apply(module["relu"], self._add(self.apply(module["branch1"], x), shortcut))

    _BLOCKS: ClassVar[dict[str, Callable[["BlockBuilder", Module, Feature], Feature]]] = {
        "Sequential": _sequential,
        "Conv": _conv,
        "DWConv": _conv,
        "Focus": _focus,
        "Bottleneck": _bottleneck,
        "CrossConv": _bottleneck,
        "BottleneckCSP": _bottleneck_csp,
        "C3": _c3,
        "C3x": _c3,
        "C3SPP": _c3,
        "C3Ghost": _c3,
        "SPP": _spp,
        "SPPF": _sppf,
        "GhostConv": _ghost_conv,
        "GhostBottleneck": _ghost_bottleneck,
        "StemBlock": _stem,
        "ShuffleV2Block": _shuffle,
        "BlazeBlock": _blaze,
        "DoubleBlazeBlock": _blaze,
    }
