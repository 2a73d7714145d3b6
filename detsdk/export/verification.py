"""`verify`: a model against its stored check, or against another model."""

from contextlib import ExitStack
from typing import Any

from detsdk.detector import Detector
from detsdk.errors import OptionError
from detsdk.export.agreement import Agreement
from detsdk.export.check import run_check
from detsdk.export.compare import compare
from detsdk.files import PathLike
from detsdk.media.image import list_images

_SHARED_OPTIONS = ("threads", "size", "anchors", "landmarks", "names")


def verify(
    model: PathLike | Detector,
    other: PathLike | Detector | None = None,
    *,
    images: PathLike | None = None,
    **options: Any,
) -> Agreement:
    """Repeat the check stored in `model` or, given `other`, compare that with `model`. See `Agreement.passed`.

    `options` are those of `Detector.from_file`. With two models, `device`, `precision` and `calibration`
    apply to `other` alone, so that `model` stays the reference.
    """
    with ExitStack() as opened:

        def loaded(source: PathLike | Detector, chosen: dict[str, Any]) -> Detector:
            return (
                source
                if isinstance(source, Detector)
                else opened.enter_context(Detector.load(source, **chosen))
            )

        if other is None:
            if images is not None:
                raise OptionError("The stored check has its own picture. To use images, name a second model.")
            return run_check(loaded(model, options))
        paths = [] if images is None else list_images(images)
        shared = {key: value for key, value in options.items() if key in _SHARED_OPTIONS}
        return compare(loaded(model, shared), loaded(other, options), paths)
