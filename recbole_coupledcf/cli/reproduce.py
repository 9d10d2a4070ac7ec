"""``reproduce``: the paper's Table 1 beside ours."""

from recbole_coupledcf.cli.arguments import Parser
from recbole_coupledcf.cli.benchmark import add_arguments, carry_out, plan
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.options.command_line import file_list
from recbole_coupledcf.options.parse import read_yaml
from recbole_coupledcf.resources import PROPERTIES

_DEFAULTS = {"dataset": "ml-1m", "protocol": "paper"}


def main(argv: list[str]) -> None:
    description = "Run the paper's Table 1 and print it beside the published figures."
    parser = Parser("reproduce", description, takes_options=True)
    add_arguments(parser)
    args, files, overrides = parser.parse_with_options(argv)

    # The defaults are passed as overrides, so they must not hide what the user's files set.
    set_in_files: set[str] = set()
    for path in file_list(files):
        set_in_files.update(read_yaml(path))
    defaults = {key: value for key, value in _DEFAULTS.items() if key not in set_in_files}
    planned = plan(args, "paper", files, defaults | overrides)
    options = planned.options
    if options.protocol not in ("paper", "paper-random") or 10 not in options.topk:
        raise UserError("Table 1 needs the protocol paper or paper-random, and 10 in topk. `benchmark` takes others.")

    published = read_yaml(PROPERTIES / "published.yaml")
    carry_out(planned, published)
    if published.keys() & planned.datasets:
        print("The published gains of the coupled models come from a fault in their evaluator: see docs/paper.md.")
    else:
        print("The paper has figures for ml-1m and ta-feng only.")
