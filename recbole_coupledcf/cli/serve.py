"""``serve``: answer requests over HTTP."""

import logging
import socket
from pathlib import Path

from recbole_coupledcf.cli.arguments import Parser, add_run, names, positive
from recbole_coupledcf.cli.streams import tell
from recbole_coupledcf.errors import UserError

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_LARGEST_PORT = 65535


def _parser() -> Parser:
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
    return parser


def main(argv: list[str]) -> None:
    args = _parser().parse_args(argv)
    if not 0 <= args.port <= _LARGEST_PORT:
        raise UserError(f"--port must be from 0 to {_LARGEST_PORT}, not {args.port}.")

    try:
        import uvicorn

        from recbole_coupledcf.serving.http import make_app
    except ModuleNotFoundError as error:
        raise UserError(f"serve needs {error.name}. Install it with: pip install 'recbole-coupledcf[serve]'") from None
    from recbole_coupledcf.runtime.process import keep_freed_memory
    from recbole_coupledcf.runtime.threads import using_threads
    from recbole_coupledcf.serving.live import ReloadingRecommender

    keep_freed_memory()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("recbole_coupledcf").setLevel(logging.INFO)
    live = ReloadingRecommender(
        Path(args.run).expanduser(), args.device, args.model, args.dataset, args.new_items, args.encoding
    )

    listener = _listen(args.host, args.port)
    address = _url(args.host, port=listener.getsockname()[1])
    tell(f"Serving {live.recommender.model.spec.name} at {address}. {address}/docs describes the requests.")

    app = make_app(live, _allowed_hosts(args.host, args.allowed_hosts))
    config = uvicorn.Config(app, log_level="warning", access_log=False)
    with using_threads(args.threads):
        uvicorn.Server(config).run([listener])


def _allowed_hosts(host: str, further_names: list[str]) -> list[str]:
    """The names that a request may call the server by. A server that is not local takes any, unless some are named."""
    named = [name for name in further_names if name]
    if host in _LOOPBACK or named:
        return [*_LOOPBACK, "[::1]", *named]
    return ["*"]


def _is_ipv6(host: str) -> bool:
    return ":" in host


def _listen(host: str, port: int) -> socket.socket:
    from recbole_coupledcf.files import naming

    family = socket.AF_INET6 if _is_ipv6(host) else socket.AF_INET
    with naming(f"{host}:{port}"):
        listener = socket.create_server((host, port), family=family)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if _is_ipv6(host) else f"http://{host}:{port}"
