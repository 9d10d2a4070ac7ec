"""Where the packaged YAML lives, ours and RecBole's. Imports neither torch nor RecBole."""

from importlib.util import find_spec
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent

# Inside the package when installed from a wheel; beside it in a checkout or an editable install.
PROPERTIES = _PACKAGE / "properties" if (_PACKAGE / "properties").is_dir() else _PACKAGE.parent / "properties"


def recbole_folder() -> Path:
    """The folder of the installed RecBole package, found without importing it."""
    spec = find_spec("recbole")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("RecBole is not installed. Run `pip install .` in the checkout.", name="recbole")
    return Path(spec.origin).parent
