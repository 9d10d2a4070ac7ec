"""``data prepare``: convert a public data set to atomic files."""

import argparse
from pathlib import Path

from recbole_coupledcf.cli.streams import tell
from recbole_coupledcf.errors import UserError, unknown

_DATA_SETS = ("ml-1m", "ta-feng")


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("coupledcf data prepare", description="Convert a public data set to atomic files.")
    parser.add_argument("name", metavar="ml-1m|ta-feng")
    parser.add_argument("--source", help="zip archive, folder or file; without it, ml-1m is downloaded")
    parser.add_argument("--data_path", default="dataset/", help="folder of data sets (default: %(default)s)")
    parser.add_argument("--overwrite", action="store_true", help="replace the data set if it exists")
    args = parser.parse_args(argv)
    if args.name not in _DATA_SETS:
        raise unknown("data set", args.name, _DATA_SETS)

    from recbole_coupledcf.tables import movielens, tafeng
    from recbole_coupledcf.tables.writing import refuse_overwrite

    folder = Path(args.data_path).expanduser() / args.name
    source = Path(args.source).expanduser() if args.source else None
    if not args.overwrite:
        refuse_overwrite(folder, args.name)

    if args.name == "ml-1m":
        movielens.prepare(folder, source)
    elif source is None:
        raise UserError(
            "Ta-Feng has no official download. Give your copy with --source: "
            "ta_feng_all_months_merged.csv, or a folder or zip with D11, D12, D01 and D02."
        )
    else:
        notes = tafeng.prepare(folder, source)
        tell(*notes)
    print(f"Wrote {folder}. Train on it with --dataset={args.name} --data_path={args.data_path}")
