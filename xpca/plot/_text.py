"""Drawing the user's words as they were written, in a font that has them.

matplotlib falls back on the next font in a text's list of families for any glyph that the first
lacks. Its default list has no font for Chinese, Japanese or Korean, so those are appended.
"""

import textwrap
from contextlib import suppress
from functools import cache
from typing import Any

BACKING = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
MARGIN = 4  # points between a caption and the frame
SMALLEST = 5  # Journals print no smaller text than this, in points.


def write(artist: Any, words: str) -> None:
    """Have a matplotlib `Text` show `words` literally, cut short if they would crowd the plot."""
    if len(words) > 40:  # Names often differ only at the end, so the middle is cut out.
        words = f"{words[:20]}…{words[-19:]}"
    artist.set(text=words, usetex=False)
    if "$" in words:  # only then, so that an axis can still be given a formula later
        artist.set_parse_math(False)
    if max(words, default="") >= "\u2e80":  # Unicode's CJK blocks begin here.
        artist.set_fontfamily([*artist.get_fontfamily(), *cjk_families()])


def add_notes(ax: Any, notes: list[str]) -> None:
    """Say what the plot leaves out, in a strip that is added below everything drawn so far."""
    if not notes:
        return
    caption = ax.annotate(
        "",
        (0, 0),
        (MARGIN, MARGIN),
        xycoords="axes fraction",
        textcoords="offset points",
        verticalalignment="bottom",
        color="0.3",
        fontsize="small",
        usetex=False,
        bbox=BACKING,
        in_layout=False,
    )
    lay_out(ax)
    room = ax.bbox.width - 2 * MARGIN * ax.figure.dpi / 72
    caption.set_text("\n".join(_wrapped(caption, note, room) for note in notes))
    if ax.name != "3d":  # whose corners are empty anyway
        strip = min((caption.get_window_extent().y1 - ax.bbox.y0) / ax.bbox.height, 0.5)
        corner = (ax.transAxes - ax.transData).transform((0, -strip / (1 - strip)))
        ax.update_datalim([corner], updatex=False)  # so that the strip outlasts later drawing
        ax.set_ylim(bottom=corner[1], auto=None)


def _wrapped(artist: Any, words: str, room: float) -> str:
    """In lines that `artist` would draw within so many pixels."""
    for length in range(len(words), 12, -2):  # Lines of under 12 characters are not worth reading.
        artist.set_text(textwrap.fill(words, length))
        if artist.get_window_extent().width <= room:
            return artist.get_text()
    return words  # the axes are too small to be read anyway


def lay_out(ax: Any) -> None:
    """Give the axes the size in which they will be drawn, so that text can be fitted to it."""
    figure = ax.figure.figure  # the whole, of which ax.figure may be a subfigure
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    ax.apply_aspect()
    ax.get_xlim()  # matplotlib scales to the data only when it is asked for the limits


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


CJK_FAMILIES = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",  # the first face of Noto's collection, and all that older matplotlib sees
    "Noto Sans SC",
    "Source Han Sans SC",
    "PingFang SC",
    "Hiragino Sans GB",
    "Microsoft YaHei",
    "WenQuanYi Micro Hei",
    "WenQuanYi Zen Hei",
    "SimHei",
    "Malgun Gothic",
    "Arial Unicode MS",
    "Droid Sans Fallback",
)


@cache
def cjk_families() -> list[str]:
    """The installed fonts for Chinese, Japanese and Korean."""
    from matplotlib.font_manager import findSystemFonts, fontManager

    # matplotlib lists the fonts once and keeps the list, so it misses any installed since.
    for path in set(findSystemFonts()) - {font.fname for font in fontManager.ttflist}:
        with suppress(OSError, RuntimeError, ValueError):  # not every font file can be read
            fontManager.addfont(path)
    installed = {font.name for font in fontManager.ttflist}
    return [family for family in CJK_FAMILIES if family in installed]
