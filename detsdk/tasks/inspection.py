"""`inspect_model`: every fact about a model, and where it came from."""

from pathlib import Path
from typing import Any

from detsdk import catalogue
from detsdk.backends import locate_model
from detsdk.detector import Detector
from detsdk.errors import DetsdkError, OptionError
from detsdk.files import PathLike

_NNIE_SUFFIXES = (".prototxt", ".wk")
_FILE_DETAILS = ("format", "sha256", "checksum", "check")


def inspect_model(model: PathLike, *, save: bool = False, **options: Any) -> dict[str, Any]:
    """The spec with its `sources`. `save` writes it beside the model; `options` are those of `from_file`.

    Caffe and .wk files are also described under `nnie`, even where they cannot run: `error` then says why.
    """
    named = catalogue.is_catalogue_name(model)
    if named and save:
        raise OptionError("A catalogue model needs no saved spec. Leave --save out.")
    path = catalogue.fetch(str(model)) if named else locate_model(Path(model))
    report: dict[str, Any] = {"path": str(path)}
    if path.suffix.lower() in _NNIE_SUFFIXES:
        from detsdk.tasks import inspect_nnie

        report["nnie"] = inspect_nnie.describe(path)
    try:
        detector = Detector.load(model, **options)
    except DetsdkError as error:
        if "nnie" not in report or save:
            raise
        return report | {"error": str(error)}
    with detector:
        facts = detector.spec.to_dict()
        report |= facts | {"check": detector.spec.check is not None, "runtime": str(detector.runtime)}
        report["sources"] = {name: detector.spec.sources[name] for name in facts if name not in _FILE_DETAILS}
        if named:
            report["licence"] = catalogue.lookup(str(model)).licence
        if save:
            report["saved"] = str(detector.save_spec())
    return report
