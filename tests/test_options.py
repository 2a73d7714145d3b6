import inspect

import pytest

import detsdk
from detsdk import Detector
from detsdk.errors import OptionError

PUBLIC = [item for item in map(vars(detsdk).get, detsdk.__all__) if inspect.isfunction(item)]
METHODS = [
    Detector.from_file,
    Detector.pretrained,
    Detector.load,
    Detector.detect,
    detsdk.ResultFile.__init__,
]


def options_of(function):
    parameters = inspect.signature(function).parameters.values()
    return [item for item in parameters if item.kind is item.VAR_KEYWORD or item.default is not item.empty]


@pytest.mark.parametrize("function", [item for item in PUBLIC + METHODS if len(options_of(item)) > 1])
def test_a_mistyped_option_is_always_the_same_error(function):
    with pytest.raises(OptionError, match="no option 'treads'") as caught:
        function(treads=2)
    assert isinstance(caught.value, TypeError)


@pytest.mark.parametrize("function", PUBLIC + METHODS[:-1])
def test_the_docstring_mentions_every_option(function):
    assert [item.name for item in options_of(function) if item.name not in function.__doc__] == []


@pytest.mark.parametrize(
    "call",
    [detsdk.inspect_model, detsdk.benchmark, lambda model: detsdk.export_model(model, "onnx", "never")],
    ids=["inspect", "benchmark", "export"],
)
def test_a_detector_in_place_of_a_path_is_named(call, face_detector):
    with pytest.raises(OptionError, match="must be a path, not Detector"):
        call(face_detector)
