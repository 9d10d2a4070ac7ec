"""``export``: a model's vectors, for a vector database."""

from recbole_coupledcf.cli.arguments import Parser, add_run


def main(argv: list[str]) -> None:
    parser = Parser("export", "Write users.parquet and items.parquet, whose vectors' dot products are the scores.")
    add_run(parser)
    parser.add_argument("--output", metavar="DIR", help="the folder (default: RUN/export)")
    args = parser.parse_args(argv)

    from recbole_coupledcf.runtime.threads import using_threads
    from recbole_coupledcf.serving.recommender import load

    with using_threads(None):
        recommender = load(args.run, "cpu", args.model, args.dataset)
        folder = args.output or recommender.model.file.parent / "export"
        exported = recommender.export(folder)
        print(exported["summary"])
