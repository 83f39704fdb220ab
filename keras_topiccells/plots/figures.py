"""Figure creation and text styling. matplotlib is optional, so it is imported on first use."""

import io
import re
import textwrap
import warnings
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LINE_HEIGHT = 0.2  # inches
_CJK_CHARACTER = re.compile("[\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff]")
# matplotlib takes each glyph from the first family that has it. Linux, macOS, Windows:
_CJK_FAMILIES = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "Noto Sans SC", "Source Han Sans SC"),
    *("WenQuanYi Micro Hei", "WenQuanYi Zen Hei", "Droid Sans Fallback"),
    *("PingFang SC", "Hiragino Sans GB", "Arial Unicode MS"),
    *("Microsoft YaHei", "SimHei", "Yu Gothic", "Malgun Gothic"),
)
_OTHER_FAMILIES = (
    *("DejaVu Sans", "Noto Sans Devanagari", "Noto Sans Bengali", "Noto Sans Tamil"),
    *("Noto Sans Thai", "Nirmala UI", "Leelawadee UI"),
)
_PLACEHOLDER_FAMILY = "Last Resort High-Efficiency"  # in matplotlib 3.11; covers all of Unicode


def require_matplotlib() -> None:
    """Raise ModuleNotFoundError, with the install command, if matplotlib is absent."""
    if find_spec("matplotlib") is None:
        raise ModuleNotFoundError(
            "Plotting needs matplotlib, the extra 'plot'. Install it with: pip install matplotlib",
            name="matplotlib",
        )


def create_figure(width: float, height: float, title: str | None = None) -> "Figure":
    """Return a figure with constrained layout. `height`, in inches, excludes the title.

    The figure is not registered with pyplot, so it needs no display and is garbage-collected.
    """
    require_matplotlib()
    from matplotlib.figure import Figure

    title = wrap_text(title or "", int(8 * width), max_lines=4)
    height += LINE_HEIGHT * len(title.splitlines())
    figure = Figure((width, height), layout="constrained")
    # Without this, a notebook displays a figure only after pyplot has been set up.
    vars(figure)["_repr_png_"] = partial(_render_png, figure)
    if title:
        figure.suptitle(title)
    return figure


def wrap_text(text: str, width: int, max_lines: int = 1) -> str:
    """Wrap `text` to lines of `width` Latin characters, and truncate it after `max_lines`."""
    text = re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text).strip()
    if _CJK_CHARACTER.search(text):
        width = width * 2 // 3
    lines = textwrap.wrap(text[: 2 * width * max_lines], width) if max_lines > 1 else [text]
    if len(last_line := " ".join(lines[max_lines - 1 :])) > width:
        lines[max_lines - 1 :] = [last_line[: width - 1] + "…"]
    return "\n".join(lines)


def style_texts(figure: "Figure") -> "Figure":
    """Give each text of `figure` the fallback fonts, disable math parsing, and return `figure`."""
    from matplotlib.text import Text

    # Numeric tick labels are empty until the figure is drawn, so they keep their style.
    texts = [text for text in figure.findobj(Text) if text.get_text()]
    fallback_families = _find_fallback_families("".join(text.get_text() for text in texts))
    for text in texts:
        families = [*text.get_fontfamily(), *fallback_families]
        text.set(fontfamily=families, parse_math=False, usetex=False)
    return figure


def _find_fallback_families(content: str) -> list[str]:
    """Return installed families only, because matplotlib logs a warning for each absent one."""
    if content.isascii():
        return []
    from matplotlib import rcParams
    from matplotlib.font_manager import findSystemFonts, fontManager

    # matplotlib's font list is a cache, which lacks fonts that were installed after it was written.
    for path in set(findSystemFonts()) - {font.fname for font in fontManager.ttflist}:
        with suppress(OSError, RuntimeError):  # an unreadable or unsupported font file
            fontManager.addfont(path)
    installed = set(fontManager.get_font_names())
    families = [*_OTHER_FAMILIES, *_CJK_FAMILIES]
    has_cjk_font = not installed.isdisjoint([*_CJK_FAMILIES, *rcParams["font.family"]])
    if not has_cjk_font and (match := _CJK_CHARACTER.search(content)):
        warnings.warn(
            f"Found no font for CJK characters such as {match[0]!r}. Install one and plot again; "
            "on Debian, Ubuntu or Colab: apt-get install fonts-noto-cjk. To use another font, add "
            "it to matplotlib.rcParams['font.family'].",
            stacklevel=2,
        )
        families.append(_PLACEHOLDER_FAMILY)  # avoids one more warning for each missing glyph
    return [family for family in families if family in installed]


def _render_png(figure: "Figure") -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()
