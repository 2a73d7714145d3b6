from dataclasses import replace
from importlib import import_module

import onnx
import pytest

from detsdk import export_model
from detsdk.errors import VerificationError
from detsdk.export.targets import wide_start
from detsdk.formats.ncnn_param import read_param


def int8_convolutions(path):
    if path.suffix == ".param":
        return sum(layer.kind == "Quantize" for layer in read_param(path).layers)
    nodes = onnx.load(path).graph.node
    widened = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    return sum(node.op_type == "Conv" and node.input[1] in widened for node in nodes)


@pytest.mark.parametrize("name", ["onnx", "ncnn"])
def test_an_int8_export_that_fails_is_made_again_with_its_start_in_float(
    name, starter, portraits, tmp_path, monkeypatch
):
    module, counts = import_module(f"detsdk.export.targets.{name}"), []

    def write(job):
        written = module.write(job)
        counts.append(int8_convolutions(written.path))
        if wide_start.SETTING not in job.settings:
            raise VerificationError("It strays.")
        return written

    monkeypatch.setattr(
        module, "TARGET", replace(module.TARGET, write=write, retreats=module.TARGET.retreats[-1:])
    )
    result = export_model(starter, name, tmp_path, precision="int8", calibration=portraits, size=128)
    assert 0 < counts[1] < counts[0] and result.agreement.passed
    assert any("convolutions are all in float32" in note for note in result.notes)
