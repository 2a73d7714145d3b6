import pickle

import numpy as np
import pytest

from detsdk import Detector, verify
from detsdk.backends import RunOptions, open_backend
from detsdk.errors import OptionError
from detsdk.formats.model_file import read_model
from detsdk.nnie.emulator.quantiser import CODES
from detsdk.pipeline.nms import box_iou
from tests.matching import assert_same
from tests.nnie.networks import convolution, layer, noise, write_model

VALUES = np.float32([5.3, 1, -1, 0.3, 0.02, 0.011, 0.01, -0.011, -0.0105, 0])
FROM_THE_VENDORS_LIBRARY = {
    "int8": [5.1873584, 1, -1, 0.29730177, 0.021160243, 0.021160243, 0, 0, 0, 0],
    "int16": [
        5.2723184,
        1,
        -1,
        0.3005392,
        0.020044845,
        0.010988875,
        0.010022422,
        -0.010988875,
        -0.010522983,
        0,
    ],
}


def emulated(path, precision, calibration, tensor):
    backend = open_backend(read_model(path), RunOptions(1, precision=precision))
    backend.calibrate(calibration)
    return backend.run(tensor, backend.output_names)[0]


@pytest.mark.parametrize("precision", CODES)
def test_the_quantiser_gives_the_vendors_values(precision):
    np.testing.assert_allclose(
        CODES[precision].quantise(VALUES), FROM_THE_VENDORS_LIBRARY[precision], rtol=1e-5
    )


@pytest.mark.parametrize("precision", CODES)
def test_the_graph_gives_the_vendors_values(tmp_path, precision):
    """Magnified by a power of two, so that the output's 12 bits of fraction hide nothing."""
    tensor = VALUES.reshape(1, 1, 2, 5)
    write_model(
        tmp_path / "a.prototxt", tensor.shape, layer("x", "Power", "data", "power_param { scale: 4096 }")
    )
    found = emulated(tmp_path / "a.prototxt", precision, [tensor / 2, tensor, tensor / 3], tensor)
    np.testing.assert_allclose(found.ravel() / 4096, FROM_THE_VENDORS_LIBRARY[precision], rtol=1e-5)


@pytest.mark.parametrize("precision", CODES)
def test_weights_and_the_inputs_of_each_layer_are_quantised(tmp_path, precision):
    silu = layer("gate", "Sigmoid", "conv") + layer(
        "out", "Eltwise", "conv gate", "eltwise_param { operation: PROD }"
    )
    kernel, bias = write_model(tmp_path / "a.prototxt", (1, 3, 8, 8), convolution("conv", "data", 4), silu)[
        "conv"
    ]
    quantise, sample = CODES[precision].quantise, noise((1, 3, 8, 8))
    tensor = sample * np.float32(1.5)  # some of it is beyond the calibrated range

    def convolve(x, weights):
        return np.einsum("oi,nihw->nohw", weights[..., 0, 0], x) + bias[:, None, None]

    def sigmoid(x):
        return 1 / (1 + np.exp(-x))

    measured = convolve(sample, kernel)
    x = quantise(convolve(quantise(tensor, abs(sample).max()), quantise(kernel)), abs(measured).max())
    expected = np.rint(x * quantise(sigmoid(x), sigmoid(measured).max()) * 4096)
    found = emulated(tmp_path / "a.prototxt", precision, [sample], tensor) * 4096
    np.testing.assert_array_equal(found, np.rint(found))
    np.testing.assert_allclose(found, expected, atol=1)


def test_fewer_bits_cost_more_and_the_face_is_still_found(face_export, float_detector, photos, astronaut):
    tensor, errors = float_detector.preprocess(astronaut)[0], {}
    for precision in CODES:
        detector = Detector.from_file(face_export.path, threads=1, precision=precision, calibration=photos)
        assert f"{precision}, an estimate" in str(detector.runtime)
        assert box_iou(float_detector.detect(astronaut).xyxy[:1], detector.detect(astronaut).xyxy).max() > 0.7
        errors[precision] = np.std(detector.forward(tensor)[0] - float_detector.forward(tensor)[0])
    assert 1e-3 < errors["int16"] < errors["int8"] / 2
    assert_same(
        pickle.loads(pickle.dumps(detector)).detect(astronaut), detector.detect(astronaut), 1e-4, 1e-6
    )


def test_verify_says_that_it_is_an_estimate(starter, face_export, photos):
    agreement = verify(
        starter, face_export.path, images=photos, threads=1, precision="int16", calibration=photos
    )
    assert agreement.passed and agreement.precision == "int16" and "an estimate" in str(agreement)


@pytest.mark.parametrize(
    ("precision", "calibrated", "words"),
    [("int8", False, "calibration="), (None, True, "no use unless"), ("fp16", False, "int8 or int16")],
)
def test_options_that_do_not_go_together(face_export, photos, precision, calibrated, words):
    with pytest.raises(OptionError, match=words):
        Detector.from_file(face_export.path, precision=precision, calibration=photos if calibrated else None)
