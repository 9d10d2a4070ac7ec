"""``update``: take new events, users and items into a saved model."""

from recbole_coupledcf.cli.arguments import Parser, add_event_options, add_run, positive


def _parser() -> Parser:
    parser = Parser("update", "Continue a model's training on new events, users and items. RUN is left as it is.")
    add_run(parser)
    parser.add_argument("--interactions", metavar="FILE", help="the new events; those that the model has are skipped")
    parser.add_argument("--users", metavar="FILE", help="the attributes of new or changed users")
    parser.add_argument("--items", metavar="FILE", help="the attributes of new or changed items")
    parser.add_argument("--output", metavar="DIR", required=True, help="a new folder for the updated model")
    parser.add_argument(
        "--epochs", type=positive, help="passes over the new events (default: a third of the run's, at most 5)"
    )
    parser.add_argument("--learning_rate", type=float, help="default: half of the run's")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--device", help="auto (default), cpu, cuda or cuda:N")
    parser.add_argument("--threads", type=positive)
    add_event_options(parser)
    return parser


def main(argv: list[str]) -> None:
    args = _parser().parse_args(argv)
    keywords = {name: value for name, value in vars(args).items() if value is not None}

    from recbole_coupledcf.experiment.updating.run import update
    from recbole_coupledcf.runtime.process import keep_freed_memory

    keep_freed_memory()
    folder = update(**keywords)
    print(f"Saved in {folder}")
