"""The spec's thresholds reach every way of detecting."""

import json
import shutil
from dataclasses import replace

import cv2
import pytest
from click.testing import CliRunner

from detsdk import Detector, anonymise, anonymise_image, detect_tiled
from detsdk.cli import main
from detsdk.spec import spec_path


@pytest.fixture
def strict(starter, face_detector, astronaut, tmp_path):
    """The starter, with a usual confidence that its best face just misses, and a low one that it just reaches."""
    best = float(face_detector.detect(astronaut).confidence[0])
    path = tmp_path / "m.onnx"
    shutil.copy(starter, path)
    spec = replace(face_detector.spec, confidence=best + 0.01, low_confidence=best - 0.01, checksum=None)
    spec_path(path).write_text(spec.to_json())
    cv2.imwrite(str(tmp_path / "a.png"), astronaut)
    return Detector.from_file(path, threads=1)


def test_in_python(strict, astronaut, tmp_path):
    assert len(strict.detect(astronaut)) == len(detect_tiled(strict, astronaut, 640)) == 0
    assert len(strict.detect(astronaut, 0.25)) == len(anonymise_image(strict, astronaut, tile=None)[1]) == 1
    assert anonymise(strict, tmp_path / "a.png", tmp_path / "out", tile=None).doubtful == [tmp_path / "a.png"]


@pytest.mark.parametrize(("options", "count"), [([], 0), (["--confidence", "0.25"], 1)])
def test_on_the_command_line(strict, tmp_path, options, count):
    result = CliRunner().invoke(
        main, ["detect", str(strict.path), str(tmp_path / "a.png"), "--json", *options]
    )
    assert len(json.loads(result.stdout)["xyxy"]) == count
