"""``benchmark``: models x seeds on one split."""

import argparse
from collections.abc import Mapping

from recbole_coupledcf.benchmark.plan import Job, model_list, plan
from recbole_coupledcf.cli.arguments import Parser, positive
from recbole_coupledcf.errors import UserError, unknown


def add_arguments(parser: Parser) -> None:
    parser.add_argument("--seeds", default="3", help="how many, or a list such as 1,2,3 (default: %(default)s)")
    parser.add_argument("--jobs", type=positive, default=1, help="runs at a time, over the cores or GPUs")
    parser.add_argument("--time_limit", type=float, default=14400, help="seconds for one run (default: %(default)s)")
    parser.add_argument("--reference", help="the model that others are tested against (default: best on validation)")


def carry_out(
    args: argparse.Namespace, jobs: list[Job], published: Mapping[str, dict[str, float]] | None = None
) -> None:
    models = {job.options["model"] for job in jobs}
    if args.reference and args.reference not in models:
        raise unknown("reference model", args.reference, models)
    if not args.time_limit > 0:
        raise UserError("--time_limit must be above 0.")

    from recbole_coupledcf.benchmark.run import run_benchmark

    text, succeeded = run_benchmark(jobs, args.jobs, args.time_limit, args.reference, published)
    print(text)
    if not succeeded:
        raise UserError("No run finished.")


def main(argv: list[str]) -> None:
    parser = Parser("benchmark", "Run models and seeds on one split. Repeat the command to continue it.", True)
    parser.add_argument("--models", default="paper", help="A,B,C, or paper, or all (default: %(default)s)")
    add_arguments(parser)
    args, files, given = parser.parse_with_options(argv)
    if "model" in given:
        raise UserError("A benchmark takes --models, not --model.")
    carry_out(args, plan(model_list(args.models), args.seeds, files, given))
