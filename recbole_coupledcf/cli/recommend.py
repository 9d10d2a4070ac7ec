"""``recommend``: items for users, from a run's folder."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recbole_coupledcf.cli.arguments import FLAG, Parser, add_event_options, add_run, positive
from recbole_coupledcf.cli.streams import tell, write_data_as_utf8
from recbole_coupledcf.errors import UserError, printable

if TYPE_CHECKING:
    from recbole_coupledcf.serving.ids import EntityTable

_WHO = ("user", "users", "all", "history", "events", "attributes", "similar_to")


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


def _listed(texts: list[str] | None, table: "EntityTable") -> list[str] | None:
    """Ids with commas between them. An id may hold a comma itself."""
    if texts is None:
        return None
    return [id for text in texts for id in ([text] if table.rows([text])[0] else text.split(",")) if id.strip()]


def _listed_or_file(texts: list[str] | None, items: "EntityTable", encoding: str | None) -> list[str] | None:
    from recbole_coupledcf.io.atomic import read_ids

    ids: list[str] = []
    for text in texts or ():
        is_list = items.rows([text])[0] or "," in text or not Path(text).suffix
        if (len(text) < 255 and Path(text).expanduser().is_file()) or not is_list:
            ids += read_ids(Path(text).expanduser(), items.field, encoding=encoding)
        else:
            ids += _listed([text], items) or []
    return None if texts is None else ids


def _parser() -> Parser:
    parser = Parser("recommend", "List the best items for users, from a run's folder alone.")
    add_run(parser)
    parser.add_argument("--device", default="cpu", help="cpu (default), cuda or cuda:N")
    several: dict[str, Any] = {"action": "append"}

    group = parser.add_argument_group("for whom")
    add = group.add_mutually_exclusive_group().add_argument
    add("--user", help="an id, or several with commas between them", **several)
    add("--users", metavar="FILE", help="a file of ids")
    add("--attributes", help="a new user, as in gender=F,age=25,likes=a|b")
    add("--all", action="store_true", default=None, help="everyone")
    add("--similar_to", metavar="ITEM", help="list the items that are like this one", **several)
    add = group.add_argument
    add("--history", metavar="A,B,C", help="a visitor's items, oldest first, or those to add to --user", **several)
    add("--events", metavar="FILE", help="what users have done since training")
    add(
        "--unknown", choices=("error", "fallback", "skip"), default="error",
        help="for an unknown user or attribute value: stop (default), list popular items, or leave it out",
    )  # fmt: skip

    add = parser.add_argument_group("which items").add_argument
    add("--k", type=positive, default=10, help="items in each list (default: %(default)s)")
    add(
        "--exclude", choices=("all", "history", "none"),
        help="hide all of a user's items (default, unless repeats count), only those that the test hid, or none",
    )  # fmt: skip
    add("--allowed", metavar="FILE_OR_IDS", help="the only items to offer: a file of ids, or A,B,C", **several)
    add("--blocked", metavar="FILE_OR_IDS", help="items never to offer", **several)
    add("--where", metavar="CONDITION", help="such as brand=Acme or 'price<20'; all must hold", **several)
    add("--max_per", metavar="COLUMN:N", help="at most N items with one value of the column, as in brand:2", **several)
    add("--new_items", metavar="FILE", help="a table of new items and their attributes")

    add = parser.add_argument_group("output").add_argument
    add("--titles", default=False, help="add each item's title", **FLAG)
    add("--why", default=False, help="add what most raised each score", **FLAG)
    add("--format", choices=("table", "csv", "json"), help="of the standard output (default: table)")
    add("--output", metavar="FILE", help="write a .parquet, .csv or .json file in its place")
    add_event_options(parser)
    return parser


def main(argv: list[str]) -> None:
    parser = _parser()
    args = parser.parse_args(argv)
    if all(getattr(args, name) is None for name in _WHO):
        parser.error(f"one of {', '.join(f'--{name}' for name in _WHO)} is required")
    if args.all and args.history:
        parser.error("a history is one user's, so it cannot go with --all")
    attributes = None if args.attributes is None else _attributes(args.attributes)

    from recbole_coupledcf.experiment.threads import using_threads

    with using_threads(None):
        _recommend(parser, args, attributes)


def _recommend(parser: Parser, args: Namespace, attributes: dict[str, str] | None) -> None:
    from recbole_coupledcf.io.atomic import read_ids
    from recbole_coupledcf.report.lists import as_text, form_of, write_lists
    from recbole_coupledcf.serving.later import READING
    from recbole_coupledcf.serving.recommender import load
    from recbole_coupledcf.serving.request import Request, sentences

    output = Path(args.output).expanduser() if args.output else None
    if output and form_of(output) != (args.format or form_of(output)):
        parser.error(f"{output} cannot hold the format {args.format}")
    recommender = load(args.run, args.device, args.model, args.dataset)
    users, items = recommender.model.everyone, recommender.catalogue.items
    from_file = read_ids(Path(args.users).expanduser(), users.field, encoding=args.encoding) if args.users else None
    as_given = ("k", "events", "new_items", "where", "max_per", "exclude", "unknown", "titles", "why", "encoding")
    answer = recommender.answer(
        Request(
            users=_listed(args.user, users) if from_file is None else from_file,
            everyone=bool(args.all),
            history=_listed(args.history, items),
            attributes=attributes,
            similar_to=_listed(args.similar_to, items),
            allowed=_listed_or_file(args.allowed, items, args.encoding),
            blocked=_listed_or_file(args.blocked, items, args.encoding),
            event_columns={name: getattr(args, name) for name in READING},
            **{name: getattr(args, name) for name in as_given},
        )
    )
    for sentence in sentences(answer.ignored):
        tell(sentence)
    if output:
        write_lists(answer.frames(), output)
        tell(f"Wrote {output}")
        return
    if args.format == "csv":
        write_data_as_utf8()
    for text in as_text(answer.frames(), args.format or "table"):
        sys.stdout.write("\n".join(map(printable, text.split("\n"))) if sys.stdout.isatty() else text)
