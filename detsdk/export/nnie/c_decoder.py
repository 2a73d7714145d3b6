"""Fills the C decoder's template with a model's constants."""

import re
from importlib import resources
from pathlib import Path
from string import Template

from detsdk.pipeline.layouts import cell_count
from detsdk.pipeline.letterbox import FILL
from detsdk.spec import ModelSpec

_PLAIN_BYTES = frozenset(range(0x20, 0x7F)) - frozenset(b'"\\?')  # two question marks can start a trigraph


def write_decoder(folder: Path, stem: str, spec: ModelSpec) -> Path:
    """`stem` must be plain ASCII. It starts every public name, so that one program can hold several models."""
    assert spec.size is not None and spec.anchors is not None
    prefix = re.sub(r"\W", "_", stem if stem[0].isalpha() else f"model_{stem}")
    levels = (", ".join(f"{{{float(w)!r}f, {float(h)!r}f}}" for w, h in level) for level in spec.anchors)
    path = folder / f"{stem}_decode.c"
    template = resources.files(__package__).joinpath("decode.c.in").read_text(encoding="ascii")
    source = Template(template).substitute(
        file=path.name,
        p=prefix.lower(),
        P=prefix.upper(),
        width=spec.size[0],
        height=spec.size[1],
        fill=FILL,
        planes="one plane of grey bytes" if spec.channels == 1 else "three planes of bytes: blue, green, red",
        heads=len(spec.strides),
        outputs=", ".join(spec.outputs),
        strides=", ".join(map(str, spec.strides)),
        per_cell=len(spec.anchors[0]),
        anchors=",\n".join(f"    {{{level}}}" for level in levels),
        landmarks=spec.landmarks,
        classes=len(spec.names),
        names=",\n".join(f"    {_string_literal(name)}" for name in spec.names),
        predictions=len(spec.anchors[0]) * sum(cell_count(spec.size, stride) for stride in spec.strides),
    )
    path.write_bytes(source.encode("ascii"))
    return path


def _string_literal(text: str) -> str:
    """UTF-8 in octal escapes, which unlike hexadecimal ones cannot swallow the next character."""
    encoded = text.encode(errors="backslashreplace")
    return '"' + "".join(chr(byte) if byte in _PLAIN_BYTES else f"\\{byte:03o}" for byte in encoded) + '"'
