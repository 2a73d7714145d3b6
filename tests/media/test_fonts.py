"""With fonts made here, so that the machine's own play no part."""

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen

from detsdk import Detections
from detsdk.media import fonts


def bar(height):
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    for corner in ((0, height), (1000, height), (1000, 0)):
        pen.lineTo(corner)
    pen.closePath()
    return pen.glyph()


def make_font(path, characters, height):
    """Each character is a bar of `height` thousandths. Like real fonts, it draws a box for what it lacks."""
    builder = FontBuilder(1000, isTTF=True)
    builder.setupGlyphOrder([".notdef", "bar"])
    builder.setupCharacterMap(dict.fromkeys(map(ord, characters), "bar"))
    builder.setupGlyf({".notdef": bar(900), "bar": bar(height)})
    builder.setupHorizontalMetrics({".notdef": (1000, 0), "bar": (1000, 0)})
    builder.setupHorizontalHeader(ascent=900, descent=-100)
    builder.setupNameTable({"familyName": path.stem, "styleName": "Regular"})
    builder.save(path)


@pytest.fixture(autouse=True)
def own_fonts(tmp_path, monkeypatch):
    (tmp_path / "a-damaged.ttf").write_text("not a font")
    make_font(tmp_path / "b-han.ttf", "人脸", 200)
    make_font(tmp_path / "c-greek.TTF", "γάτα", 600)
    monkeypatch.setattr(fonts, "font_folders", lambda: [tmp_path, tmp_path / "absent"])
    caches = (fonts.render, fonts._runs, fonts._system_fonts)
    for each in caches:
        each.cache_clear()
    yield
    for each in caches:
        each.cache_clear()


def drawn(name):
    found = Detections(np.float32([[10, 60, 190, 190]]), np.float32([0.9]), np.array([1]), None, ("", name))
    return found.draw(np.zeros((200, 200, 3), np.uint8))


@pytest.mark.parametrize(("text", "squares"), [("人脸", 0.4), ("γάτα", 2.4), ("人γ", 0.8)])
def test_each_script_is_set_in_a_font_that_has_it(text, squares):
    assert fonts.render(text, 50).sum() / 255 / 50**2 == pytest.approx(squares, rel=0.1)
    assert (drawn(text) != drawn("1")).any()


@pytest.mark.parametrize("name", ["หน้า", "人หน้า", "a\nb", "\udcff"])
def test_the_class_id_stands_in_for_a_name_that_no_font_has(name):
    assert (drawn(name) == drawn("1")).all() and (drawn("2") != drawn("1")).any()
