"""The command's options."""

import codecs
import csv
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
    # No abbreviations: a new option would break the scripts that use them.
    parser = Parser("xpca", description="PCA of a data file.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"xpca {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    _add_fit(commands.add_parser("fit", help="find a table's components", allow_abbrev=False))
    _add_transform(commands.add_parser("transform", help="apply a saved model", allow_abbrev=False))
    return parser.parse_args(argv)


def _add_fit(parser: ArgumentParser) -> None:
    _add_input(parser)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--columns", type=_names, action="extend", metavar="A,B", help="use only these columns")
    add("--exclude", type=_names, action="extend", metavar="C,D", help="leave these columns out")

    add = parser.add_argument_group("analysis").add_argument
    add("-k", type=_components, metavar="2|0.95|mle", help="components to keep (default: all)")
    add("--standardize", action="store_true", help="scale each column to unit variance")
    add("--whiten", action="store_true", help="scale the scores to unit variance")
    add("--backend", choices=["numpy", "torch", "cupy"], default="numpy", help="array library")
    add("--device", metavar="D", help="the back end's device, such as cuda:1")

    add = parser.add_argument_group("output").add_argument
    add("-o", dest="scores", type=Path, metavar="SCORES", help="write the scores")
    add("--reconstructed", type=Path, metavar="FILE", help="write the table rebuilt from them")
    add("--plot", type=Path, metavar="FILE.png", help="draw the result")
    add("--save", type=Path, metavar="MODEL.npz", help="save the model")
    add("--json", action="store_true", help="print the result as JSON")


def _add_transform(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL.npz", help="a model from fit --save")
    add("-o", dest="scores", type=Path, metavar="SCORES", required=True, help="write the scores")
    _add_input(parser)


def _add_input(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="delimited text, Parquet or .npy")
    add("--label", metavar="COL", help="a column that names or groups the rows")
    add(
        "--missing",
        choices=["error", "drop", "mean"],
        default="error",
        help="at a missing value: stop (default), drop its row, or use its column's mean",
    )

    add = parser.add_argument_group("text files (detected by default)").add_argument
    add("--sep", type=_separator, help="one character, 'tab' or 'space'")
    add("--decimal", choices=[".", ","], metavar=".|,", help="the decimal mark")
    add("--encoding", type=_encoding, help="such as utf-8, cp1252 or gbk")
    add("--header", action=BooleanOptionalAction, help="whether the first row names the columns")


def _components(text: str) -> int | float | str:
    if text == "mle":
        return text
    with suppress(ValueError):
        if 0 < float(text) < 1:
            return float(text)
        if int(text) > 0:
            return int(text)
    raise ArgumentTypeError(f"expected a count, a fraction between 0 and 1, or mle, not {text!r}")


def _names(text: str) -> list[str]:
    if names := [name.strip() for name in next(csv.reader([text])) if name.strip()]:
        return names
    raise ArgumentTypeError("expected column names")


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
