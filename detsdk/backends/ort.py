"""ONNX Runtime. Import `onnxruntime` from here, so that its telemetry is off."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from detsdk.arrays import Array, Cells
from detsdk.backends.base import Backend, InputInfo, RunOptions, Runtime, check_precision
from detsdk.errors import DeviceError, InferenceError, ModelFileError, UnsupportedModelError
from detsdk.files import cache_folder, sha256_of

# The variable only counts before the import; the call also covers Windows and hosts that imported first.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

onnxruntime.disable_telemetry_events()

_PROVIDERS = {
    "cpu": ("CPUExecutionProvider", "onnxruntime"),
    "cuda": ("CUDAExecutionProvider", "onnxruntime-gpu"),
    "tensorrt": ("TensorrtExecutionProvider", "onnxruntime-gpu"),
    "directml": ("DmlExecutionProvider", "onnxruntime-directml"),
    "coreml": ("CoreMLExecutionProvider", "onnxruntime for macOS"),
}
_DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(uint8)": np.uint8}
_FATAL_ONLY = 4  # failures are raised, so logging them too would only repeat them
# The gated graph is a second copy of the weights, and the last layers are too small a part of a larger model.
_MOST_GATED_BYTES = 40_000_000


def load(path: Path, options: RunOptions) -> Backend:
    return OrtBackend(path, options)


class OrtBackend(Backend):
    """Runs an ONNX file, or the bytes of a graph that was read from another format."""

    def __init__(self, model: Path | bytes, options: RunOptions, emulates: str | None = None) -> None:
        check_precision(options, "ONNX Runtime")
        self._session = _open_session(model, options)
        size = model.stat().st_size if isinstance(model, Path) else len(model)
        self._gateable = model if size <= _MOST_GATED_BYTES and options.device == "cpu" else None
        self._options, self._path = options, model if isinstance(model, Path) else None
        inputs = self._session.get_inputs()
        if len(inputs) != 1 or inputs[0].type not in _DTYPES:
            found = ", ".join(f"{item.name} ({item.type})" for item in inputs)
            raise UnsupportedModelError(f"The model must take one image tensor, but it takes: {found}.")
        self._input_name = inputs[0].name
        shape = tuple(side if isinstance(side, int) and side > 0 else None for side in inputs[0].shape)
        self.input = InputInfo(shape, np.dtype(_DTYPES[inputs[0].type]))
        self.output_names = tuple(item.name for item in self._session.get_outputs())
        self.metadata = dict(self._session.get_modelmeta().custom_metadata_map)
        self.runtime = Runtime(
            "onnxruntime", onnxruntime.__version__, options.device, options.threads, emulates=emulates
        )

    def stored_precision(self) -> str:
        from detsdk.formats import onnx_file

        return onnx_file.stored_precision(self._path) if self._path else "fp32"

    def prepare_gate(self, names: Sequence[str], channels: Sequence[int]) -> bool:
        model = self._gateable
        if model is None or self.input.dtype.itemsize == 2:
            return False
        from detsdk.backends import ort_gate

        graph = ort_gate.gated_graph(
            model.read_bytes() if isinstance(model, Path) else model, names, channels
        )
        if graph is not None:
            self._gated_session = _open_session(graph, self._options)
            self._cutoff_name = ort_gate.CUTOFF_INPUT
        return graph is not None

    def _run(self, tensor: Array, names: Sequence[str]) -> list[Array]:
        return self._call(self._session, list(names), tensor, {})

    def _run_gated(self, tensor: Array, cutoff: float) -> list[Cells]:
        results = self._call(
            self._gated_session, None, tensor, {self._cutoff_name: np.array(cutoff, np.float32)}
        )
        return list(map(Cells, results[::2], results[1::2]))

    def _call(
        self, session: Any, names: list[str] | None, tensor: Array, more: dict[str, Array]
    ) -> list[Array]:
        try:
            return session.run(names, {self._input_name: tensor, **more})
        except Exception as error:  # its errors share no narrower base
            raise InferenceError(f"ONNX Runtime failed on the shape {tensor.shape}: {error}") from error

    def _release(self) -> None:
        self._session = self._gated_session = self._gateable = None


def _open_session(model: Path | bytes, options: RunOptions) -> Any:
    providers = _providers(options.device, model)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    settings.inter_op_num_threads = 1
    settings.log_severity_level = _FATAL_ONLY
    # Threads that spin after a run starve whatever the application does next.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    settings.enable_mem_pattern = options.device.partition(":")[0] != "directml"  # DirectML forbids it
    try:
        session = onnxruntime.InferenceSession(model, settings, providers, enable_fallback=0)
    except Exception as error:
        subject = model if isinstance(model, Path) else "the graph"
        if options.device != "cpu":
            raise DeviceError(f"ONNX Runtime cannot load {subject} on {options.device}: {error}") from error
        raise ModelFileError(
            f"ONNX Runtime cannot load {subject}: it is truncated, damaged or not ONNX. "
            f"Copy or export it again. ({error})"
        ) from error
    if session.get_providers()[0] != providers[0][0]:
        raise DeviceError(
            f"The {options.device} device did not start, so {session.get_providers()[0]} would run instead. "
            "Check the driver and its libraries, or use device='cpu'."
        )
    return session


def _providers(device: str, model: Path | bytes) -> list[tuple[str, dict[str, str]]]:
    kind, _, index = device.partition(":")
    if kind not in _PROVIDERS or (index and (kind in ("cpu", "coreml") or not index.isdecimal())):
        raise DeviceError(f"ONNX Runtime has no device {device!r}. Choose one of: {', '.join(_PROVIDERS)}.")
    provider, package = _PROVIDERS[kind]
    if provider not in onnxruntime.get_available_providers():
        raise DeviceError(
            f"The {kind} device needs {provider}, which this build of ONNX Runtime lacks. "
            f"Install {package} in its place, or use device='cpu'."
        )
    settings = {"device_id": index} if index else {}
    if kind != "tensorrt":
        return [(provider, settings)]
    cache = {"trt_engine_cache_enable": "True", "trt_engine_cache_path": str(_engine_folder(model))}
    return [(provider, settings | cache), (_PROVIDERS["cuda"][0], settings)]


def _engine_folder(model: Path | bytes) -> Path:
    """One for each set of weights: ONNX Runtime tells engines apart by names alone, which retraining keeps."""
    if isinstance(model, Path):
        from detsdk.formats.onnx_file import external_files

        model = "".join(map(sha256_of, (model, *sorted(external_files(model))))).encode()
    folder = cache_folder() / "tensorrt" / hashlib.sha256(model).hexdigest()[:16]
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DeviceError(
            f"TensorRT's engines cannot be kept in {folder}: {error.strerror}. Set DETSDK_CACHE to another folder."
        ) from error
    return folder
