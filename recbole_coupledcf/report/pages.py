"""Self-contained HTML pages from the templates beside this file."""

from base64 import b64encode
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from recbole_coupledcf.errors import printable
from recbole_coupledcf.files import write_atomic

_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: value if isinstance(value, Markup) else printable(value),
)
_TEMPLATES.filters["png_uri"] = lambda png: Markup("data:image/png;base64,{}").format(b64encode(png).decode())


def write_page(folder: Path, name: str, **values: object) -> Path:
    """Fill the template ``name`` with ``values``, all escaped, and write it to ``folder`` under that name."""
    write_atomic(folder / name, _TEMPLATES.get_template(name).render(values))
    return folder / name
