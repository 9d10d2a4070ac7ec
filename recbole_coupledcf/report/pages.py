"""Self-contained HTML pages from the templates beside this file."""

from base64 import b64encode
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from recbole_coupledcf.errors import printable
from recbole_coupledcf.files import write_atomic


def _finalize(value: object) -> str:
    """Spell out the control characters in anything that a template inserts, unless it is already markup."""
    return value if isinstance(value, Markup) else printable(value)


def _png_uri(png: bytes) -> Markup:
    return Markup("data:image/png;base64,{}").format(b64encode(png).decode())


_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=_finalize,
)
_TEMPLATES.filters["png_uri"] = _png_uri


def write_page(folder: Path, name: str, **values: object) -> Path:
    """Fill the template ``name`` with ``values``, all escaped, and write it to ``folder`` under that name."""
    path = folder / name
    write_atomic(path, _TEMPLATES.get_template(name).render(values))
    return path
