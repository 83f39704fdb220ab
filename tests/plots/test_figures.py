import io
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager

import keras_topiccells as ktc
from keras_topiccells.plots.figures import wrap_text

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # such as for a missing glyph


def plot_word(word):
    return ktc.plot_traces({"action": [[1.0]]}, [word], [word], title=word)


@pytest.mark.parametrize("word", ["$5 or $6^", r"<b> \$ \x & 5%", "_hidden"])
def test_user_text_is_rendered_literally(word):
    curves = ktc.plot_history({word: {word: [1]}, "other": {word: [2]}}, title=word)
    for figure in (plot_word(word), curves):
        file = io.BytesIO()
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            figure.savefig(file, format="svg")
        assert list(ElementTree.fromstring(file.getvalue()).itertext()).count(word) == 3


@pytest.mark.parametrize(
    ("text", "max_lines", "expected"),
    [
        (" a\n\x00b ", 1, "a b"),
        ("abcdef", 1, "abcdef"),
        ("ab cdefgh", 1, "ab cd…"),
        ("ab cd ef", 2, "ab cd\nef"),
        ("ab cd " * 99, 2, "ab cd\nab cd…"),
        ("春风吹过湖面", 2, "春风吹过\n湖面"),
    ],
)
def test_wrap_text_limits_width_and_line_count(text, max_lines, expected):
    assert wrap_text(text, 6, max_lines) == expected


@pytest.fixture
def isolate_fonts(tmp_path, monkeypatch):
    """Replace the system's font directories with `tmp_path`."""
    manager = font_manager.fontManager
    data_path = matplotlib.get_data_path()
    bundled_fonts = [font for font in manager.ttflist if Path(font.fname).is_relative_to(data_path)]
    monkeypatch.setattr(manager, "ttflist", bundled_fonts)
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [*map(str, tmp_path.iterdir())])


def write_font(path, family, characters):
    """Write a font in which each of `characters` is a triangle."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    pen.lineTo((500, 800))
    pen.lineTo((1000, 0))
    pen.closePath()
    glyphs = dict.fromkeys([".notdef", "triangle"], pen.glyph())
    builder = FontBuilder(1000)
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap(dict.fromkeys(map(ord, characters), "triangle"))
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": family, "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)


def test_missing_cjk_font_warns_once_and_new_font_needs_no_restart(isolate_fonts, tmp_path):
    with pytest.warns(UserWarning, match="apt-get install fonts-noto-cjk") as records:
        plot_word("春风 é\x00").savefig(io.BytesIO())
    assert len(records) == 1

    write_font(tmp_path / "new.ttf", "WenQuanYi Zen Hei", "春风")
    (tmp_path / "broken.ttf").write_text("not a font")
    figure = plot_word("春风 é")
    figure.savefig(io.BytesIO())
    [label] = figure.axes[0].get_xticklabels()
    assert label.get_text() == "春风 é" and label.get_fontfamily()[-1] == "WenQuanYi Zen Hei"


def test_font_family_setting_takes_precedence(isolate_fonts, tmp_path):
    write_font(tmp_path / "custom.ttf", "Triangles", "春风")
    with matplotlib.rc_context({"font.family": ["Triangles"]}):
        figure = plot_word("春风 é")
    figure.savefig(io.BytesIO())
    assert figure.axes[0].get_xticklabels()[0].get_fontfamily()[0] == "Triangles"


def test_figure_renders_in_notebook_without_global_state():
    program = """
import gc, sys, weakref, matplotlib, keras_topiccells as ktc
settings = matplotlib.rcParams.copy()
figure = ktc.plot_traces({"action": [[1]]})
assert ktc.plot_history({"loss": [1]}).axes
assert figure._repr_png_().startswith(b"\\x89PNG")
figure = weakref.ref(figure)
gc.collect()
assert figure() is None and dict.__eq__(settings, matplotlib.rcParams)
assert not {"tensorflow", "keras", "matplotlib.pyplot"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_missing_matplotlib_error_names_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ModuleNotFoundError, match="pip install matplotlib"):
        plot_word("word")
