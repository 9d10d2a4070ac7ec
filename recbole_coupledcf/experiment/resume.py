"""A run's ``config.yaml``, which lets it continue only with the options and data that it began with."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from recbole_coupledcf.data.prepared import PreparedData
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.experiment.folder import CONFIG
from recbole_coupledcf.experiment.identity import digest
from recbole_coupledcf.files import write_atomic
from recbole_coupledcf.options.layers import Layer, parse_dict
from recbole_coupledcf.options.parse import parse_yaml, read_yaml
from recbole_coupledcf.options.resolve import resolve
from recbole_coupledcf.options.schema import PATH_OPTIONS, RUNTIME_OPTIONS, Options, portable
from recbole_coupledcf.serving.reading import matching_model

_SEAL = "# options checksum: "
_AS_IN_0_1: Layer = {"float_seq_scaling": "rank", "text_columns": []}
_MOVABLE = RUNTIME_OPTIONS | PATH_OPTIONS  # the data's fingerprint covers what the paths lead to


def _seal(values: Layer) -> str:
    return _SEAL + digest(portable(values))


def write_config(folder: Path, options: Options, data: PreparedData) -> None:
    text = yaml.safe_dump(options.to_dict() | {"output": None}, allow_unicode=True, default_flow_style=None)
    fingerprints = f"# data fingerprint: {data.fingerprint} {data.values_fingerprint}"
    write_atomic(folder / CONFIG, f"{fingerprints}\n{_seal(parse_yaml(text))}\n{text}")


def check_same_data(folder: Path, data: PreparedData) -> None:
    text = (folder / CONFIG).read_text(encoding="utf-8", errors="replace")
    if data.fingerprint not in text or (_SEAL in text and data.values_fingerprint not in text):
        raise UserError(f"The data has changed since the run in {folder} began. Restore it, or start a new run.")


def stored_options(folder: Path, given: Mapping[str, Any]) -> Options:
    """The options of the run in ``folder``. ``given`` may say where to continue, but not change what is computed."""
    if not (path := folder / CONFIG).is_file():
        raise UserError(f"{folder} holds no run to resume.")
    values, text, given = read_yaml(path), path.read_text(encoding="utf-8", errors="replace"), parse_dict(given)
    if _SEAL not in text and "float_seq_scaling" not in values:  # release 0.1 had neither, and spelt any GPU as 0
        given = _AS_IN_0_1 | ({"gpu_id": None} if values.get("gpu_id") == "0" else {}) | given
    elif _seal(values) not in text:
        raise UserError(
            f"{path} was edited after the run began. Undo that, or start a new run with --config_files={path}."
        )
    spec = matching_model(folder, str(values.get("model")), given.get("model"))
    given = {key: value for key, value in spec.formerly.items() if key not in values} | given
    movable = {key: value for key, value in given.items() if key in _MOVABLE or key not in values}
    stored, wanted = (resolve(spec, None, [path], layer) for layer in (movable, given))
    if changed := [key for key, value in stored.to_dict().items() if value != wanted.to_dict()[key]]:
        raise UserError(f"A resumed run keeps its options, so {changed[0]} cannot change. Start a new run instead.")
    if stored.output and Path(stored.output).resolve() != folder.resolve():
        raise UserError("A resumed run stays in its folder. Leave out --output.")
    return stored.replace(output=str(folder))
