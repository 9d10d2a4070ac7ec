"""``benchmark``: models x seeds on one split."""

import argparse
from collections.abc import Mapping

from recbole_coupledcf.cli.arguments import Parser, positive
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.experiment.benchmark.plan import TIME_LIMIT, Benchmark, Job, model_list, plan


def add_arguments(parser: Parser) -> None:
    parser.add_argument("--seeds", default="3", help="how many, or a list such as 1,2,3 (default: %(default)s)")
    parser.add_argument("--jobs", type=positive, default=1, help="runs at a time, over the cores or GPUs")
    parser.add_argument(
        "--time_limit", type=float, default=TIME_LIMIT, help="seconds for one run (default: %(default)s)"
    )
    parser.add_argument("--reference", help="the model that others are tested against (default: best on validation)")


def carry_out(
    args: argparse.Namespace, jobs: list[Job], published: Mapping[str, dict[str, float]] | None = None
) -> None:
    planned = Benchmark(jobs, args.jobs, args.time_limit, args.reference)

    from recbole_coupledcf.experiment.benchmark.run import run_benchmark

    folder, tables, succeeded = run_benchmark(planned, published=published)
    print(f"{tables}\n\nSaved in {folder}")
    if not succeeded:
        raise UserError("No run finished.")


def main(argv: list[str]) -> None:
    parser = Parser("benchmark", "Run models and seeds on one split. Repeat the command to continue it.", True)
    parser.add_argument("--models", default="paper", help="A,B,file.py:Class, or paper, or all (default: %(default)s)")
    add_arguments(parser)
    args, files, given = parser.parse_with_options(argv)
    carry_out(args, plan(model_list(args.models), args.seeds, files, given))
