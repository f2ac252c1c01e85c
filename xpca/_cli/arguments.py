"""The command's options."""

import codecs
import csv
import re
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from .. import __version__


class Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"xpca: {message}. See {self.prog} --help.\n")


def parse(argv: Sequence[str] | None) -> Namespace:
    # Options cannot be abbreviated, since a new one would break the scripts that did so.
    parser = Parser("xpca", description="PCA of a data file.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"xpca {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    _add_fit(commands.add_parser("fit", help="find a table's components", allow_abbrev=False))
    _add_transform(commands.add_parser("transform", help="apply a saved model", allow_abbrev=False))
    options = parser.parse_args(argv)
    if options.alpha and not options.diagnostics:
        parser.error("--alpha needs --diagnostics")
    options.alpha = options.alpha or 0.05
    if options.command == "fit":
        tables = options.scores, options.reconstructed, options.loadings, options.variables
        if options.missing == "impute" and not (isinstance(options.k, int) or options.k == "cv"):
            parser.error("--missing impute needs a number of components, such as -k 2 or -k cv")
        if options.json and Path("-") in tables:
            parser.error("--json and a table cannot both go to standard output")
        if options.components and not options.plot:
            parser.error("--components picks the axes of --plot. To keep some components, give -k")
    return options


def _add_fit(parser: ArgumentParser) -> None:
    _add_shared(parser)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--columns", type=_names, action="extend", metavar="A,2-11", help="use only these columns")
    add("--exclude", type=_names, action="extend", metavar="C,2-11", help="leave these columns out")

    add = parser.add_argument_group("analysis").add_argument
    add("-k", type=_components, metavar="2|0.95|mle|cv", help="components to keep (default: all)")
    add("--standardize", action="store_true", help="scale each column to unit variance")
    add("--whiten", action="store_true", help="scale the scores to unit variance")
    add("--device", metavar="D", help="where to fit: auto, cuda, cuda:1 or cpu")
    add("--backend", choices=["numpy", "torch", "cupy"], help="the library for that device")

    add = parser.add_argument_group("output").add_argument
    add("-o", dest="scores", type=Path, metavar="SCORES", help="write the scores; - prints them")
    add("--loadings", type=Path, metavar="FILE", help="write the loadings")
    add("--variables", type=Path, metavar="FILE", help="write correlations, cos2 and contributions")
    add("--reconstructed", type=Path, metavar="FILE", help="write the table rebuilt from them")
    add("--plot", type=Path, metavar="FILE.png", help="draw the result")
    add("--components", type=_axes, metavar="1,3", help="the axes of the plot (default: 1,2)")
    add("--save", type=Path, metavar="MODEL.npz", help="save the model")
    add("--json", action="store_true", help="print the result as JSON")


def _add_transform(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL.npz", help="a model from fit --save")
    add("-o", dest="scores", type=Path, metavar="SCORES", required=True, help="write the scores")
    _add_shared(parser)
    parser.set_defaults(json=False)


def _add_shared(parser: ArgumentParser) -> None:
    add = parser.add_argument
    parser.set_defaults(exclude=[])
    add("file", type=Path, metavar="FILE", help="text, .xlsx, Parquet or .npy; - is standard input")
    add("--label", metavar="COL", help="a column that names or groups the rows")
    add("--transpose", action="store_true", help="the samples are in columns")
    add("--sheet", metavar="NAME", help="the workbook's sheet (default: the first)")
    add(
        "--missing",
        choices=["error", "drop", "mean", "impute"],
        default="error",
        help="at a missing value: stop (default), drop its row, use the mean, or impute by PCA",
    )
    add("--na", type=str.strip, action="append", default=[], metavar="VALUE", help="marks a gap")
    add(
        "--as-is",
        action="store_true",
        help="analyse the rows, columns and values that are in doubt",
    )
    add("--diagnostics", action="store_true", help="add T2, Q and an outlier flag to the scores")
    add("--alpha", type=_fraction, metavar="0.05", help="the false alarms that each limit allows")

    add = parser.add_argument_group("text files (detected by default)").add_argument
    add("--sep", type=_separator, help="one character, 'tab' or 'space'")
    add("--decimal", choices=[".", ","], metavar=".|,", help="the decimal mark")
    add("--encoding", type=_encoding, help="such as utf-8, cp1252 or gbk")
    add("--header", action=BooleanOptionalAction, help="whether the first row names the columns")
    add("--skip-lines", type=_lines, action="extend", default=[], metavar="1,3-5", help="to ignore")


def _components(text: str) -> int | float | str:
    if text in ("mle", "cv"):
        return text
    with suppress(ValueError):
        if 0 < float(text) < 1:
            return float(text)
        if int(text) > 0:
            return int(text)
    raise ArgumentTypeError(f"expected a count, a fraction below 1, mle or cv, not {text!r}")


def _fraction(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < 1:
            return float(text)
    raise ArgumentTypeError(f"expected a fraction between 0 and 1, not {text!r}")


def _axes(text: str) -> list[int]:
    if (found := re.fullmatch(r"([1-9]\d*), *([1-9]\d*)", text)) and found[1] != found[2]:
        return [int(found[1]), int(found[2])]
    raise ArgumentTypeError(f"expected two different numbers from 1, such as 1,3, not {text!r}")


def _names(text: str) -> list[str]:
    if names := [name.strip() for name in next(csv.reader([text])) if name.strip()]:
        return names
    raise ArgumentTypeError("expected column names")


def _lines(text: str) -> list[range]:
    found = [re.fullmatch(r" *(\d+)(?:-(\d+))? *", part) for part in text.split(",")]
    ranges = [range(int(m[1]), int(m[2] or m[1]) + 1) if m else range(0) for m in found]
    if all(lines and lines.start for lines in ranges):
        return ranges
    raise ArgumentTypeError(f"expected line numbers from 1, such as 2 or 1,3-5, not {text!r}")


def _separator(text: str) -> str:
    sep = {"tab": "\t", r"\t": "\t", "space": " ", r"\s+": " "}.get(text, text)
    if len(sep) != 1 or not sep.isascii() or sep.isalnum() or sep in '"\r\n':
        raise ArgumentTypeError(f"expected one punctuation mark, 'tab' or 'space', not {text!r}")
    return sep


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ArgumentTypeError(f"{name!r} is no text encoding") from None
    return codecs.lookup(name).name
