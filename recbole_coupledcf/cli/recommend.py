"""``recommend``: items for users, from a run's folder."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from recbole_coupledcf.cli.arguments import FLAG, Parser, positive
from recbole_coupledcf.cli.streams import write_data_as_utf8
from recbole_coupledcf.errors import UserError, printable

if TYPE_CHECKING:
    import pandas as pd


def _attributes(text: str) -> dict[str, str]:
    attributes: dict[str, str] = {}
    for part in filter(str.strip, text.split(",")):
        name, equals, value = part.partition("=")
        if not equals and attributes:  # the comma was part of the value before
            attributes[next(reversed(attributes))] += f",{part}"
        elif not equals or name.strip() in attributes:
            raise UserError(f"--attributes takes each name once, as in gender=F,age=25; not {text!r}.")
        else:
            attributes[name.strip()] = value
    return attributes


def _write(blocks: Iterable["pd.DataFrame"], form: str) -> None:
    from recbole_coupledcf.report.text import csv_text, plain_table

    if form == "csv":
        write_data_as_utf8()
    opening = "[\n"
    for number, block in enumerate(blocks):
        if form == "table":
            print("\n" * bool(number) + plain_table(block))
        elif form == "csv":
            text = csv_text(block, header=not number)
            sys.stdout.write("\n".join(map(printable, text.split("\n"))) if sys.stdout.isatty() else text)
        elif len(block):
            sys.stdout.write(opening + ",\n".join(map(json.dumps, block.to_dict("records"))))
            opening = ",\n"
    if form == "json":
        print("[]" if opening == "[\n" else "\n]")


def main(argv: list[str]) -> None:
    parser = Parser("recommend", "List the best items for users, from a run's folder alone.")
    parser.add_argument("run", help="a run's folder")
    parser.add_argument("--model", help="the class, if the model is your own: file.py:Class or module:Class")
    who = parser.add_mutually_exclusive_group(required=True)
    who.add_argument("--user", action="append", help="an id, or several with commas between them")
    who.add_argument("--users", metavar="FILE", help="a file of ids")
    who.add_argument("--attributes", help="a new user, as in gender=F,age=25,likes=a|b")
    who.add_argument("--all", action="store_true", help="everyone")
    parser.add_argument("--k", type=positive, default=10, help="items for each user (default: %(default)s)")
    parser.add_argument("--format", choices=("table", "csv", "json"), default="table")
    parser.add_argument(
        "--exclude", choices=("all", "history", "none"),
        help="hide all of a user's items (default, unless repeats count), only those that the test hid, or none",
    )  # fmt: skip
    parser.add_argument("--allowed", metavar="FILE_OR_IDS", help="the only items to offer: a file of ids, or A,B,C")
    parser.add_argument("--new_items", metavar="FILE", help="a table of new items and their attributes")
    parser.add_argument("--titles", default=False, help="add each item's title", **FLAG)
    parser.add_argument("--encoding", help="of the files, if they are not UTF-8, UTF-16 or Windows-1252")
    parser.add_argument("--device", default="cpu", help="cpu (default), cuda or cuda:N")
    args = parser.parse_args(argv)
    attributes = None if args.attributes is None else _attributes(args.attributes)

    from recbole_coupledcf.io.atomic import read_ids
    from recbole_coupledcf.serving.recommender import load

    recommender = load(args.run, args.device, args.model)
    model, users, allowed = recommender.model, None, None
    if args.users:
        users = read_ids(Path(args.users).expanduser(), model.users.field, encoding=args.encoding)
    elif args.user:
        users = [user for text in args.user for user in ([text] if text in recommender.users.ids else text.split(","))]
    if args.allowed is not None:
        is_list = (
            args.allowed in recommender.catalogue.items.ids or "," in args.allowed or not Path(args.allowed).suffix
        )
        is_file = len(args.allowed) < 255 and Path(args.allowed).expanduser().is_file()
        allowed = (
            read_ids(Path(args.allowed).expanduser(), model.items.field, encoding=args.encoding)
            if is_file or not is_list
            else args.allowed.split(",")
        )
    blocks = recommender.stream(
        users,
        args.k,
        attributes=attributes,
        exclude=args.exclude,
        allowed=allowed,
        new_items=args.new_items,
        titles=args.titles,
        encoding=args.encoding,
    )
    _write(blocks, args.format)
