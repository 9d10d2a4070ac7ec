"""Argument parsing that the commands share."""

import argparse
from typing import Any, NoReturn

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.options.parse import parse_arguments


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


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return text.lower() == "true"


FLAG: dict[str, Any] = {"nargs": "?", "const": True, "type": boolean, "metavar": "true|false"}
