"""The table that `summary()` returns."""

from collections.abc import Sequence
from itertools import accumulate

HEADER = ("Component", "Std. deviation", "Share", "Cumulative")


class Summary(str):
    """Text that a prompt shows unquoted, and a notebook as a table."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        lines = (line.split() for line in self.splitlines()[1:])
        body = "".join(_html_row("td", cells) for cells in lines)
        return f"<table><thead>{_html_row('th', list(HEADER))}</thead><tbody>{body}</tbody></table>"


def summarize(deviations: list[float], shares: list[float]) -> Summary:
    columns = zip(pc_names(len(shares)), deviations, shares, accumulate(shares), strict=True)
    rows = [HEADER] + [
        (name, f"{deviation:#.5g}".rstrip("."), f"{share:.2%}", f"{cumulative:.2%}")
        for name, deviation, share, cumulative in columns
    ]
    return Summary(aligned(rows))


def pc_names(k: int) -> list[str]:
    return [f"PC{i + 1}" for i in range(k)]


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """A table of text, with its first column set to the left and the others to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ([name.ljust(first), *map(str.rjust, row, widths)] for name, *row in rows)
    return "\n".join(map("  ".join, lines))


def _html_row(tag: str, cells: list[str]) -> str:
    return f"<tr>{''.join(f'<{tag}>{cell}</{tag}>' for cell in cells)}</tr>"
