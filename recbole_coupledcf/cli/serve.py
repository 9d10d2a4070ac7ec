"""``serve``: answer requests over HTTP."""

import logging
import socket
from pathlib import Path

from recbole_coupledcf.cli.arguments import Parser, add_run, names, positive
from recbole_coupledcf.cli.streams import tell
from recbole_coupledcf.errors import UserError

_LOOPBACK = ("127.0.0.1", "localhost", "::1")


def main(argv: list[str]) -> None:
    parser = Parser("serve", "Answer POST /recommend with a saved model, and switch to a new one when RUN changes.")
    add_run(parser)
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    parser.add_argument("--port", type=int, default=8000, help="0 picks a free one (default: %(default)s)")
    parser.add_argument(
        "--allowed_hosts",
        type=names,
        default=[],
        metavar="A,B",
        help="further names that clients may call a local server by",
    )
    parser.add_argument("--new_items", metavar="FILE", help="a table of new items, which is read again when it changes")
    parser.add_argument("--encoding", help="of that file, if it is not UTF-8, UTF-16 or Windows-1252")
    parser.add_argument("--device", default="cpu", help="cpu (default), cuda or cuda:N")
    parser.add_argument("--threads", type=positive, default=1, help="for one request (default: %(default)s)")
    args = parser.parse_args(argv)
    if not 0 <= args.port < 1 << 16:
        raise UserError(f"--port must be from 0 to 65535, not {args.port}.")
    try:
        import uvicorn

        from recbole_coupledcf.serving.http import make_app
    except ModuleNotFoundError as error:
        raise UserError(f"serve needs {error.name}. Install it with: pip install 'recbole-coupledcf[serve]'") from None
    from recbole_coupledcf.files import naming
    from recbole_coupledcf.runtime.process import keep_freed_memory
    from recbole_coupledcf.runtime.threads import using_threads
    from recbole_coupledcf.serving.live import Live

    keep_freed_memory()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("recbole_coupledcf").setLevel(logging.INFO)
    live = Live(Path(args.run).expanduser(), args.device, args.model, args.dataset, args.new_items, args.encoding)
    named = list(filter(None, args.allowed_hosts))
    hosts = [*_LOOPBACK, "[::1]", *named] if args.host in _LOOPBACK or named else ["*"]
    with naming(f"{args.host}:{args.port}"):
        listener = socket.create_server(
            (args.host, args.port), family=socket.AF_INET6 if ":" in args.host else socket.AF_INET
        )
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    address = f"http://{f'[{args.host}]' if ':' in args.host else args.host}:{listener.getsockname()[1]}"
    tell(f"Serving {live.recommender.model.spec.name} at {address}. {address}/docs describes the requests.")
    config = uvicorn.Config(make_app(live, hosts), log_level="warning", access_log=False)
    with using_threads(args.threads):
        uvicorn.Server(config).run([listener])
