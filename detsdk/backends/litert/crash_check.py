"""Tries a model in a child process first. LiteRT checks a file's structure, but trusts many of its numbers."""

import hashlib

from detsdk import child
from detsdk.errors import ModelFileError

_SECONDS = 120
# An exception is left for the parent to meet and report.
_CHILD = """
import json, sys
import numpy
from ai_edge_litert.interpreter import Interpreter, OpResolverType
data = sys.stdin.buffer.read()
try:
    model = Interpreter(model_content=data, num_threads=1)
    for shape in json.loads(sys.argv[1]):
        image = model.get_input_details()[0]
        model.resize_tensor_input(image["index"], shape)
        model.allocate_tensors()
        pixels = numpy.resize(numpy.arange(251, dtype="uint8"), shape)
        model.set_tensor(image["index"], pixels.astype(image["dtype"]))
        model.invoke()
        [model.get_tensor(output["index"]) for output in model.get_output_details()]
    del model
    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    Interpreter(model_content=data, experimental_op_resolver_type=plain).allocate_tensors()
except Exception:
    pass
"""
_passed: set[bytes] = set()


def check_in_subprocess(data: bytes, shapes: list[list[int]], name: str) -> None:
    """Raise if the model crashes or hangs LiteRT on inputs of these shapes. A process tries each model once."""
    digest = hashlib.sha256(data).digest()
    if not child.CAN_RUN_PYTHON or digest in _passed:
        return
    try:
        status = child.run_python(
            _CHILD, str(shapes), stdin=data, seconds=_SECONDS, OPENBLAS_NUM_THREADS="1"
        ).status
    except TimeoutError as error:
        raise ModelFileError(f"{name} is damaged: it hangs LiteRT. Copy or export it again.") from error
    if status not in (0, 1):  # 1 is Python's own, from a child that could not import LiteRT
        raise ModelFileError(
            f"{name} is damaged: it crashes LiteRT (status {status}). Copy or export it again."
        )
    _passed.add(digest)
