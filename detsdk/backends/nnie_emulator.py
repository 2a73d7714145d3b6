"""A Caffe model on a PC: in float, or with an estimate of NNIE's quantisation. ONNX Runtime does the work."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from detsdk.arrays import Array
from detsdk.backends.base import Backend, RunOptions, check_precision
from detsdk.backends.nnie.emulation import PEAKS, measuring_graph, quantised_graph, quantised_tensors
from detsdk.backends.nnie.quantiser import CODES
from detsdk.backends.ort import OrtBackend
from detsdk.errors import InferenceError, OptionError
from detsdk.formats.caffe.net import BGR_INPUT, read_net
from detsdk.formats.caffe.to_onnx import to_onnx


def load(path: Path, options: RunOptions) -> Backend:
    check_precision(options, "The NNIE emulator", ("fp32", *CODES))
    net = read_net(path)
    return NnieEmulator(to_onnx(net), options, "bgr" if BGR_INPUT in net.inputs else None)


class NnieEmulator(Backend):
    def __init__(self, graph: onnx.ModelProto, options: RunOptions, channel_order: str | None = None) -> None:
        self._options = replace(options, precision="fp32")
        self._engine = self._start(graph)
        self._graph = graph if options.precision in CODES else None
        self.input = replace(self._engine.input, channel_order=channel_order)
        self.output_names, self.metadata = self._engine.output_names, {}
        self.runtime = replace(self._engine.runtime, precision=options.precision)
        self.needs_calibration = self._graph is not None

    def calibrate(self, tensors: Iterable[Array]) -> None:
        if self._graph is None:
            raise OptionError(
                "Calibration images have no use in float. Pass precision='int8' or 'int16' (--precision) "
                "with them, or leave them out."
            )
        meter, batch = self._start(measuring_graph(self._graph)), self.input.shape[0] or 1
        measured = [meter.run(tensor.repeat(batch, axis=0), [PEAKS])[0] for tensor in tensors]
        meter.close()
        if not measured:
            raise OptionError("Calibration needs at least one image. Give 20 to 50 typical ones.")
        if not np.isfinite(measured).all():
            raise InferenceError("The model overflows on the calibration images, so its weights are damaged.")
        peaks = dict(zip(quantised_tensors(self._graph), np.max(measured, axis=0).tolist(), strict=True))
        self._engine = self._start(quantised_graph(self._graph, CODES[self.runtime.precision], peaks))
        self.needs_calibration = False

    def _start(self, graph: onnx.ModelProto) -> OrtBackend:
        return OrtBackend(graph.SerializeToString(), self._options, emulates="nnie")

    def _run(self, tensor: Array, names: Sequence[str]) -> list[Array]:
        return self._engine.run(tensor, names)

    def _release(self) -> None:
        self._engine.close()
