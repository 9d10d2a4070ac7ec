"""Argument parsing that the commands share."""

import argparse
from collections.abc import Callable
from typing import Any, NoReturn

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.options.command_line import parse_arguments
from recbole_coupledcf.serving.request import EVENT_COLUMNS


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str, takes_options: bool = False) -> None:
        epilog = "Any option of a run works too, such as --dataset, --protocol, --epochs, --output or --config_files."
        super().__init__(
            f"coupledcf {command}", None, description, epilog if takes_options else None, allow_abbrev=False
        )

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")

    def parse_with_options(self, argv: list[str]) -> tuple[argparse.Namespace, Any, dict[str, Any]]:
        """The command's own arguments, the configuration files, and the options of a run."""
        own, rest = self.parse_known_args(argv)
        given = parse_arguments(rest)
        return own, given.pop("config_files", None), given


def add_run(parser: Parser) -> None:
    """The arguments that choose a saved model."""
    parser.add_argument("run", metavar="RUN", help="the folder of a run, or of a benchmark or search for its best")
    parser.add_argument("--model", help="a model of the benchmark, or the class of your own as file.py:Class")
    parser.add_argument("--dataset", help="which data set, if the benchmark has several")


def add_jobs(parser: Parser) -> None:
    parser.add_argument("--jobs", type=positive, help="runs at a time (default: 1 on a CPU, and up to 4 on a GPU)")


def add_scheduler(parser: Parser) -> None:
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster, as in tcp://head:8786")


def add_event_options(parser: Parser) -> None:
    add = parser.add_argument_group("reading the files", "As in `data import`, and inferred by default.").add_argument
    for name in EVENT_COLUMNS:
        add(f"--{name}", metavar="COLUMN")
    add("--interactions_header", type=names, metavar="A,B,...", help="column names, if the events have no header")
    add_spelling(add)


def add_spelling(add: Callable[..., Any]) -> None:
    add("--date_order", choices=("dmy", "mdy", "ymd"), help="what 01/02/03 means")
    add("--decimal", choices=("point", "comma"), help="the decimal mark; settles what 1,234 means")
    add("--delimiter", help="what divides cells: a character, tab, comma, semicolon or space")
    add("--encoding", help="for text that is not UTF-8, UTF-16 or Windows-1252, such as big5")


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return text.lower() == "true"


FLAG: dict[str, Any] = {"nargs": "?", "const": True, "type": boolean, "metavar": "true|false"}
