"""Drawing the user's words as they were written, in a font that has them."""

from contextlib import suppress
from functools import cache
from typing import Any

BACKING = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
MAX_LENGTH = 40
FIRST_CJK = "\u2e80"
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


def write(artist: Any, words: str) -> None:
    """Have a matplotlib `Text` show `words` literally, cut short if they would crowd the plot."""
    if len(words) > MAX_LENGTH:
        half = MAX_LENGTH // 2  # names often differ only at the end, so the middle goes
        words = f"{words[:half]}…{words[1 - half :]}"
    artist.set(text=words, usetex=False)
    if "$" in words:  # only then, so that an axis can still be given a formula later
        artist.set_parse_math(False)
    if max(words, default="") >= FIRST_CJK:
        artist.set_fontfamily([*artist.get_fontfamily(), *cjk_families()])


def add_legend(ax: Any, handles: list[Any], names: list[str], title: str = "", **where: Any) -> Any:
    # The names go in afterwards, because matplotlib drops those that start with "_".
    legend = ax.legend(handles, [""] * len(handles), title=title or None, **where)
    for artist, name in zip(
        [legend.get_title(), *legend.get_texts()], [title, *names], strict=True
    ):
        write(artist, name)
    return legend


def add_notes(ax: Any, notes: list[str]) -> None:
    """Say in a corner what the plot leaves out."""
    if notes:
        ax.annotate(
            "\n".join(notes),
            (0, 0),
            (5, 5),
            xycoords="axes fraction",
            textcoords="offset points",
            verticalalignment="bottom",
            color="0.3",
            fontsize="small",
            usetex=False,
            bbox=BACKING,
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
