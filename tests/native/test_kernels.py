"""The C extension gives what OpenCV and NumPy give. One file, so that it is built once."""

import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from bench.kernels import using
from detsdk import Detector, native
from detsdk.arrays import Cells
from detsdk.backends.litert import cells
from detsdk.errors import OptionError
from detsdk.formats.litert.model import End
from detsdk.media.pixels import resize_into
from detsdk.pipeline.activations import ACTIVATIONS
from detsdk.pipeline.decode import decode, prior_tables
from detsdk.pipeline.fused import FusedPostprocess, _packed
from detsdk.pipeline.letterbox import Letterbox
from detsdk.pipeline.select import Selection, select
from tests.pipeline.test_box_codes import ANCHORS, CANVAS, CASES, SCORES, head, planes

SEEDS = st.integers(0, 2**16)
SPECS = {name: spec for name, (spec, _) in CASES.items()} | {
    "activated": head("grid", "cells", box=(4, "none"), classes=(3, "none"), points=(4, "logit")),
    "end to end": replace(CASES["distances"][0], nms=False),
}
OVERHUNG = (90, 57)  # a canvas whose grids are those of CANVAS
LETTERBOX = Letterbox((200, 100), (80, 50), OVERHUNG)  # whose gains and offsets differ between the axes
HAS_SIMD = platform.machine() == "x86_64"


def assert_same(found, expected):
    np.testing.assert_array_equal(found.class_id, expected.class_id, strict=True)
    assert found.names == expected.names
    for field in ("xyxy", "confidence", "landmarks", "landmark_confidence"):
        values, wanted = getattr(found, field), getattr(expected, field)
        if wanted is None:
            assert values is None
        else:
            slack = 1e-6 if "confidence" in field else 1e-3
            np.testing.assert_allclose(values, wanted, rtol=1e-5, atol=slack, err_msg=field, strict=True)


@given(st.integers(1, 40), st.integers(1, 5), st.integers(1, 7), st.booleans(), st.booleans())
@example(640, 360, 2, True, False)
@example(640, 360, 3, False, False)
def test_shrinking_equals_opencv(kernels, width, height, factor, to_rgb, upside_down):
    image = np.random.default_rng(0).integers(0, 256, (height * factor, width * factor, 3), np.uint8)
    image = image[::-1] if upside_down else image
    canvas = np.full((height + 2, width + 4, 3), 114, np.uint8)
    expected, window = canvas.copy(), np.s_[1:-1, 1:-3]
    expected[window] = cv2.resize(image, (width, height))[..., :: -1 if to_rgb else 1]
    with using(kernels):
        resize_into(image, canvas[window], to_rgb)
    np.testing.assert_array_equal(canvas, expected)
    assert kernels.shrink(image, np.empty((height, width, 3), np.uint8), to_rgb) == (factor > 1 and HAS_SIMD)


@pytest.mark.parametrize(
    "view",
    [np.s_[:, ::-1], np.s_[..., ::-1], np.s_[:, ::2], np.s_[1:], np.s_[:, 1:], np.s_[:20], np.s_[:5, :5]],
)
def test_other_sizes_and_strides_are_left_to_opencv(kernels, view):
    image, into = (
        np.random.default_rng(0).integers(0, 256, (40, 80, 3), np.uint8)[view],
        np.zeros((10, 20, 3), "u1"),
    )
    with using(kernels):
        resize_into(image, into)
    np.testing.assert_array_equal(into, cv2.resize(image, (20, 10)))


@given(SEEDS, st.tuples(st.integers(5, 12), st.integers(5, 12), st.integers(1, 90)), st.floats(-40, 40))
@example(0, (5, 5, 3), -np.inf)
@example(0, (5, 5, 3), np.inf)
def test_cells_equal_numpy(kernels, seed, shape, cutoff):
    random = np.random.default_rng(seed)
    stored = np.clip(random.normal(0, 40, (1, *shape)), -128, 127).astype(np.int8)
    end = End(0, "scores", stored.shape, "int8", 0.25, int(random.integers(-20, 20)))
    real = (stored.reshape(-1, shape[2]).astype(float) - end.zero) * end.scale
    side, batch = int(random.choice([1, 3, 5])), int(random.integers(1, 9))
    patches = []
    for choice in (kernels, None):
        with using(choice):
            places = cells.cells_above(stored, end, float(np.float32(cutoff).round(2)))
            np.testing.assert_array_equal(places, np.flatnonzero(real.max(1) > np.float32(cutoff).round(2)))
            np.testing.assert_array_equal(cells.dequantised_rows(stored, end, places), real[places])
            patches.append(cells.patches_around(stored, places, side, batch))
    for ours, theirs in zip(*patches, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("place", [-1, 12])
def test_cells_outside_the_map_are_refused(kernels, place):
    stored, places = np.zeros((1, 3, 4, 2), np.int8), np.array([place])
    with pytest.raises(ValueError, match="cells of it"):
        kernels.dequantised_rows(stored, places, 1, 0)
    with pytest.raises(ValueError, match="cells of it"):
        kernels.patches_around(stored, places, 1, 1)
    with pytest.raises(ValueError, match="do not fit"):
        kernels.patches_around(stored, np.array([0]), 5, 1)


def random_cells(spec, random, share=1.0, damage=0.0):
    """Values are eighths, so that scores tie as those of int8 do. Like a runtime's, they are transposed views."""
    maps = planes(spec, lambda shape: np.round(random.normal(0, 8, shape)) / 8)
    found = []
    for index, plane in enumerate(maps):
        table = plane.reshape(plane.shape[1], -1)
        if index % len(spec.widths) == 0:
            places = np.flatnonzero(random.random(table.shape[1]) < share)
        broken = random.random(table.shape) < damage
        table[broken] = random.choice([np.nan, np.inf, -np.inf, 1e30], broken.sum())
        found.append(Cells(places, table[:, places].T))
    return found


def by_numpy(outputs, spec, selection):
    with np.errstate(all="ignore"):
        return select(decode(outputs, spec, OVERHUNG, selection.confidence), spec, LETTERBOX, selection)


def test_every_activation_has_a_case():
    used = {name for spec in SPECS.values() for part in spec.parts.values() for name in part.activations}
    assert used == ACTIVATIONS.keys()


# No threshold is a score or an overlap that eighths can give exactly, where the last bit of exp would decide.
SELECTIONS = st.builds(
    Selection,
    confidence=st.sampled_from([0, 0.013, 0.27, 0.61, 1]),
    iou=st.sampled_from([0, 0.0137, 0.4537, 1]),
    max_detections=st.sampled_from([1, 7, 1000, 10**30]),
    classes=st.sampled_from([None, None, "b", (0, 2), ()]),
    agnostic=st.booleans(),
    multi_label=st.booleans(),
)


@pytest.mark.parametrize("name", SPECS)
@settings(max_examples=20)
@given(SEEDS, SELECTIONS, st.sampled_from([1, 0.3, 0.05]), st.sampled_from([0, 0, 0.02]))
@example(0, Selection(0.27), 1, 0)
@example(0, Selection(), 0, 0)
@example(1, Selection(0.27, iou=0), 0.3, 0)
def test_postprocessing_equals_numpy(kernels, name, seed, selection, share, damage):
    spec = SPECS[name]
    outputs = random_cells(spec, np.random.default_rng(seed), share, damage)
    with using(kernels):
        found = FusedPostprocess(spec)(outputs, LETTERBOX, selection)
    assert_same(found, by_numpy(outputs, spec, selection))
    assert len(found) > 3 or (seed, selection, share) != (0, Selection(0.27), 1)


def test_a_crowd_and_an_odd_head_are_left_to_numpy(kernels):
    wide = replace(head("grid", "pixels", box=(4, "exp"), classes=(1001, "sigmoid")), names=("a",) * 1001)
    odd = head("bounded", "anchors", anchors=ANCHORS, box=(4, "sigmoid"), points=(4, "softmax"), **SCORES)
    with using(kernels):
        for spec in (wide, odd):
            outputs = random_cells(spec, np.random.default_rng(0))
            assert FusedPostprocess(spec)(outputs, LETTERBOX, Selection(0, multi_label=True)) is None


def test_arguments_that_disagree_are_refused_and_never_crash(kernels):
    spec, random = SPECS["bins"], np.random.default_rng(0)
    outputs, packed = random_cells(spec, random), _packed(spec)

    def run(outputs, packed):
        priors = prior_tables(spec.strides, None, CANVAS)
        return kernels.postprocess(outputs, packed, priors, (1,) * 6, -9, 0.1, 0.5, 0, 0, None, 999, 99)

    narrow = [Cells(places, values[:, 1:]) for places, values in outputs]
    short = [Cells(places, values[1:]) for places, values in outputs]
    for arguments in ((outputs[1:], packed), (narrow, packed), (short, packed), (outputs, packed[4:])):
        with pytest.raises(ValueError):
            run(*arguments)
    refused = 0
    for field in range(len(packed) // 4):
        for value in (-1, 0, 3, 8, 40, 2**31 - 1):
            damaged = np.frombuffer(packed, np.int32).copy()
            damaged[field] = value
            try:
                run(outputs, damaged.tobytes())
            except ValueError:
                refused += 1
    assert refused > 100


def counting(kernels, calls):
    def counted(name):
        def call(*arguments):
            calls.add(name)
            return getattr(kernels, name)(*arguments)

        return call

    return SimpleNamespace(
        **{name: counted(name) for name in dir(kernels) if name.islower() and name[0] != "_"}
    )


@pytest.fixture(scope="module")
def int8_faces(exported, starter, portraits):
    return Detector.from_file(exported(starter, "litert", precision="int8", calibration=portraits), threads=1)


def test_a_detector_uses_every_kernel_and_finds_the_same(kernels, int8_faces, astronaut):
    frames = [cv2.resize(astronaut, (1280, 720)), astronaut, astronaut[:, :300]] * 3
    with using(None):
        expected = list(map(int8_faces.detect, frames))
    with using(counting(kernels, calls := set())), ThreadPoolExecutor(3) as pool:
        for found, wanted in zip(pool.map(int8_faces.detect, frames), expected, strict=True):
            assert len(found)
            assert_same(found, wanted)
        with pytest.raises(OptionError, match="no class 'cat'"):
            int8_faces.detect(astronaut, classes="cat")
    assert calls == {"shrink", "cells_above", "dequantised_rows", "patches_around", "postprocess"}


@pytest.mark.parametrize("model", ["yolov5n", "yolo11n-pose", "yolo26n"])
def test_real_models_find_the_same(kernels, corpus, model):
    detector = Detector.from_file(next(corpus.glob(f"models/*/{model}.pt")), threads=1)
    for picture in [corpus / "frame-720p.jpg", *sorted(corpus.glob("coco/**/*.jpg"))[:5]]:
        with using(None):
            expected = detector.detect(picture, 0.05)
        with using(counting(kernels, calls := set())):
            assert_same(detector.detect(picture, 0.05), expected)
        assert "postprocess" in calls


def test_it_is_used_once_installed(kernels):
    script = "from detsdk import native; print(native.kernels.__file__)"
    variables = os.environ | {"PYTHONPATH": str(Path(kernels.__file__).parent)}
    assert (
        subprocess.check_output([sys.executable, "-c", script], env=variables, text=True).strip()
        == kernels.__file__
    )


def test_one_that_does_not_load_is_not_used(tmp_path, monkeypatch, caplog):
    (tmp_path / f"detsdk_native{EXTENSION_SUFFIXES[0]}").write_text("junk")
    monkeypatch.delitem(sys.modules, "detsdk_native", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    assert native.load_kernels() is None
    assert "pip install ./native" in caplog.text


def test_one_that_was_built_for_another_version_is_not_used(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "detsdk_native", SimpleNamespace(INTERFACE=0))
    assert native.load_kernels() is None
    assert "pip install ./native" in caplog.text
