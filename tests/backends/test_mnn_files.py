import json
import pickle
import subprocess
import sys

import pytest

from detsdk import Detector
from detsdk.errors import ModelFileError
from detsdk.export.targets.mnn import CONVERTER
from tests.matching import assert_same


def test_external_weights_travel_with_the_model_and_must_be_whole(
    starter, face_detector, astronaut, tmp_path
):
    path, weights = tmp_path / "m.mnn", tmp_path / "m.mnn.weight"
    arguments = ["", "-f", "ONNX", "--modelFile", str(starter), "--MNNModel", str(path), "--saveExternalData"]
    subprocess.run(
        [sys.executable, "-c", CONVERTER], input=json.dumps(arguments), text=True, cwd=tmp_path, check=True
    )
    pickled = pickle.dumps(Detector.from_file(path, threads=1))

    weights.write_bytes(weights.read_bytes()[:-8])
    with pytest.raises(ModelFileError, match=r"m\.mnn\.weight .* missing or truncated"):
        Detector.from_file(path)
    weights.unlink()
    with pytest.raises(ModelFileError, match="missing or truncated"):
        Detector.from_file(path)
    assert_same(pickle.loads(pickled).detect(astronaut), face_detector.detect(astronaut))
