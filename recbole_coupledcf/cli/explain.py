"""``explain``: a model's couplings, or one pair's score."""

from pathlib import Path
from typing import TYPE_CHECKING

from recbole_coupledcf.cli.arguments import Parser, add_run
from recbole_coupledcf.errors import UserError, printable

if TYPE_CHECKING:
    from recbole_coupledcf.report.records import PairExplanation

_LARGEST_PRINTED_MATRIX = 16  # rows


def main(argv: list[str]) -> None:
    parser = Parser("explain", "Show which attributes couple; with --user and --item, why that pair scores as it does.")
    add_run(parser)
    parser.add_argument("--user")
    parser.add_argument("--item")
    parser.add_argument("--output", help="the folder for pages and pictures (default: RUN/explain)")
    args = parser.parse_args(argv)
    if (args.user is None) != (args.item is None):
        raise UserError("Give both --user and --item, or neither.")

    from recbole_coupledcf.report.couplings import sentences, write_coupling_page, write_pair_page
    from recbole_coupledcf.runtime.threads import using_threads
    from recbole_coupledcf.serving.explain.maps import METHOD, coupling_maps
    from recbole_coupledcf.serving.explain.pair import explain_pair
    from recbole_coupledcf.serving.recommender import load

    model = load(args.run, "cpu", args.model, args.dataset).model
    folder = Path(args.output or model.file.parent / "explain").expanduser()
    if args.user is None:
        with using_threads(None):
            maps = coupling_maps(model)
        paths = write_coupling_page(folder, maps, title=f"Couplings in {model.spec.name}", method=METHOD)
        print("\n".join(map(printable, sentences(maps))) or "The interactions confirm no coupling.")
    else:
        pair = explain_pair(model, args.user, args.item)
        paths = write_pair_page(folder, pair)
        _print_pair(pair)
    print(f"Saved {paths[0]}")


def _print_pair(pair: "PairExplanation") -> None:
    """Print the parts of a score, and the coupling matrix if it is small."""
    import numpy as np
    import pandas as pd

    from recbole_coupledcf.report.text import plain_table

    rows = [("baseline", pair.baseline), *pair.contributions.items(), ("score", pair.score)]
    print(plain_table(pd.DataFrame(rows, columns=["part", "value"])))
    print(f"The baseline is {pair.baseline_description}.")
    if pair.coupling is not None and len(pair.coupling) <= _LARGEST_PRINTED_MATRIX:
        print("Coupling matrix:")
        print(np.array2string(pair.coupling, max_line_width=200, precision=3, suppress_small=True))
