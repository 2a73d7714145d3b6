"""Refuses a damaged export as it is loaded, but not one that another tool has soundly optimised."""

import logging
import os
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from detsdk.backends import open_backend, weights_of
from detsdk.backends.base import RunOptions
from detsdk.errors import AlteredModelError, DetsdkError
from detsdk.files import sha256_of
from detsdk.formats.identity import checksum_of, stated_checksum
from detsdk.identify import Given, adopt, stored_spec
from detsdk.runner import Runner
from detsdk.spec import ModelSpec, spec_path
from detsdk.verification.stored_check import check_canvas, run_check

log = logging.getLogger("detsdk")

_SELF_CHECKING = (".wk", ".torchscript")  # their readers check a CRC of the format's own
_MAY_CRASH = (".param", ".mnn")
_CHILD = "import sys; from detsdk.verification.integrity import main; main(sys.argv[1])"
_CHILD_SECONDS = 120


def insist_sound(path: Path, spec: ModelSpec) -> bool:
    """Raise unless the files are those that `spec` was written for, or compute the same. True if they are those."""
    if spec.check is None and spec.checksum is None and spec.sha256 is None:
        return True
    weights = weights_of(path)
    stated = spec.checksum or stated_checksum(path)
    if stated and (actual := checksum_of(path)).startswith(stated):
        return True
    if not stated and (spec.check is None or path.suffix.lower() in _SELF_CHECKING):
        if not spec.sha256 or not weights.is_file() or sha256_of(weights) == spec.sha256.lower():
            return True
    if spec.check is None or path.suffix.lower() in _SELF_CHECKING:
        raise AlteredModelError(
            f"{path.name} does not match the checksum in {spec_path(path).name}: it is truncated, altered or "
            "another model's. Copy the model again or, if you replaced it on purpose, delete that spec."
        )
    # A tool that rewrites a model changes its length, and damage on a disk or a wire does not.
    if stated and stated.partition("/")[2] == actual.partition("/")[2]:
        failure: str | None = "Some of its bytes have changed."
    else:
        failure = _in_a_child(path) if path.suffix.lower() in _MAY_CRASH else _failure(path, spec)
    if failure:
        raise AlteredModelError(
            f"{path.name} fails its checksum and is not the model that was exported: it is truncated, damaged "
            f"or altered. Copy or export it again. {failure}"
        )
    return False


def _failure(path: Path, spec: ModelSpec) -> str | None:
    """Why the model fails its stored check. It runs on the CPU, so that a device's arithmetic plays no part."""
    try:
        with closing(open_backend(path, RunOptions(threads=1))) as backend:
            spec = replace(
                adopt(spec, backend, Given()), precision=precision_now(spec, backend.stored_precision())
            )
            model = Runner(path, backend, spec)
            if spec.size not in (None, check_canvas(model)):
                log.warning(
                    "%s was fixed at another size after its export, so it cannot be checked.", path.name
                )
                return None
            return next(iter(run_check(model).failures), None)
    except DetsdkError as error:
        return str(error)


def precision_now(spec: ModelSpec, weights: str) -> str:
    """An optimiser may have halved or quantised the weights."""
    return weights if spec.precision == "fp32" or weights == "int8" else spec.precision


def _in_a_child(path: Path) -> str | None:
    """These runtimes abort on some damage."""
    if getattr(sys, "frozen", False):  # a bundled application has no Python to start
        return _stored_failure(path)
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-c", _CHILD, path],
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONUTF8": "1"},
            timeout=_CHILD_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return "It hangs its runtime."
    return (
        f"It crashes its runtime (status {done.returncode})."
        if done.returncode
        else done.stdout.strip() or None
    )


def _stored_failure(path: Path) -> str | None:
    spec = stored_spec(path)
    assert spec is not None
    return _failure(path, spec)


def main(path: str) -> None:
    print(_stored_failure(Path(path)) or "")
