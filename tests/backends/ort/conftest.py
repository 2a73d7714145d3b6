"""A stand-in for ONNX Runtime's GPU providers, which records what is asked of them and computes on the CPU."""

import os
import threading
import time
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

from detsdk.backends.ort import onnxruntime
from detsdk.backends.ort import providers as ort_providers

TENSORRT, CUDA, DIRECTML, COREML, CPU = (
    f"{name}ExecutionProvider" for name in ("Tensorrt", "CUDA", "Dml", "CoreML", "CPU")
)
TF32 = "NVIDIA_TF32_OVERRIDE"


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    """Has the providers' traps, as their documents and source give them."""

    class Session(onnxruntime.InferenceSession):
        asked = None
        broken = ()
        splits_graph = False
        takes_nodes = True
        libraries_installed, libraries_loaded = True, False
        engines_built = plans_made = largest_batch = 0
        planned_for = None
        holding_memory, most_sessions, ran_out = weakref.WeakSet(), 99, False
        running = threading.Lock()

        def __init__(self, model, settings, providers, **options):
            super().__init__(model, settings, [CPU], **options)
            self.wanted, self.range = dict(providers), None
            if CPU in self.wanted:
                return
            Session.asked = self.wanted
            if DIRECTML in self.wanted:
                assert not settings.enable_mem_pattern
                assert settings.execution_mode == onnxruntime.ExecutionMode.ORT_SEQUENTIAL
            if "trt_profile_min_shapes" in self.wanted.get(TENSORRT, {}):
                if self.splits_graph:
                    raise RuntimeError("Following input(s) has no associated shape profiles provided: /Range")
                least, tuned, most = (self.profile_shape(end) for end in ("min", "opt", "max"))
                assert (least <= tuned).all() and (tuned <= most).all()
                super().run(None, {self.get_inputs()[0].name: np.zeros(least, np.float32)})
                self.build(least, most)

        def profile_shape(self, end):
            name, shape = self.wanted[TENSORRT][f"trt_profile_{end}_shapes"].split(":")
            assert name == self.get_inputs()[0].name
            return np.array(shape.split("x"), int)

        def build(self, least, most):
            self.range = least, most
            Session.engines_built += 1

        def get_providers(self):
            broken = self.broken if self.libraries_loaded else (*self.broken, TENSORRT, CUDA)
            return [name for name in (*self.wanted, CPU) if name not in broken]

        def get_provider_graph_assignment_info(self):
            parts = super().get_provider_graph_assignment_info()
            taker = next(iter(self.wanted)) if self.takes_nodes else CPU
            return [SimpleNamespace(ep_name=taker, get_nodes=part.get_nodes) for part in parts]

        def run(self, names, feed):
            if CUDA in self.wanted and self not in self.holding_memory:
                if len(self.holding_memory) >= self.most_sessions:
                    Session.ran_out = True
                    raise RuntimeError("Failed to allocate memory for requested buffer")
                self.holding_memory.add(self)
            if next(iter(self.wanted)) == CUDA and self.planned_for != (
                shape := next(iter(feed.values())).shape
            ):
                self.planned_for = shape  # cuDNN's plans are kept for the last shape alone
                Session.plans_made += 1
                Session.largest_batch = max(Session.largest_batch, shape[0])
            if TENSORRT in self.wanted:
                shape = np.array(next(iter(feed.values())).shape)
                least, most = self.range or (shape, shape)
                if self.range is None or (shape < least).any() or (shape > most).any():
                    assert "trt_profile_min_shapes" not in self.wanted[TENSORRT], "outside the profile"
                    self.build(np.minimum(least, shape), np.maximum(most, shape))
            if DIRECTML in self.wanted:
                assert self.running.acquire(blocking=False), "two runs at once"
                time.sleep(0.01)
                self.running.release()
            return super().run(names, feed)

    def preload_dlls():
        Session.libraries_loaded = Session.libraries_installed
        if not Session.libraries_installed:
            print("Failed to load libcublas.so.13: cannot open shared object file\nPlease follow the guide.")

    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    monkeypatch.setattr(onnxruntime, "preload_dlls", preload_dlls)
    monkeypatch.setattr(
        onnxruntime, "get_available_providers", lambda: [TENSORRT, CUDA, DIRECTML, COREML, CPU]
    )
    monkeypatch.setattr(os, "environ", {name: value for name, value in os.environ.items() if name != TF32})
    monkeypatch.setenv("DETSDK_CACHE", str(tmp_path / "cache"))
    ort_providers._load_cuda_libraries.cache_clear()
    yield Session
    ort_providers._load_cuda_libraries.cache_clear()
