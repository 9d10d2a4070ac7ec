"""A run's folder: claiming it, and finding an unfinished run in it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.files import new_folder, write_atomic
from recbole_coupledcf.options.parse import read_yaml
from recbole_coupledcf.options.resolve import parse_dict, resolve
from recbole_coupledcf.options.schema import RUNTIME_OPTIONS, Options
from recbole_coupledcf.serving.saved import MODEL_FILE, matching_model

CONFIG, RESULT, LOG = "config.yaml", "result.json", "run.log"
CHECKPOINT, REFIT_CHECKPOINT = "checkpoint.safetensors", "refit-checkpoint.safetensors"
CURVE, PER_USER, PER_USER_FULL = "curve.csv", "per_user.csv", "per_user_full.csv"
_OURS = (CONFIG, RESULT, MODEL_FILE, CURVE, PER_USER, "results.csv", "trials.csv")


def choose_folder(options: Options) -> Path:
    """``output``, or a new folder under ``checkpoint_dir``."""
    if not options.output:
        return new_folder(Path(options.checkpoint_dir).expanduser(), f"{options.spec.name}-{options.dataset}")
    folder = Path(options.output).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def refuse_used(output: str | Path | None) -> None:
    for name in _OURS if output else ():
        if (path := Path(output or "").expanduser() / name).exists():
            raise UserError(
                f"{path} exists, and a new run would replace it. Choose another --output, or --resume={output}."
            )


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other processes out of ``folder``. The system releases the lock if this one is killed."""
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise UserError(f"Another process is working in {folder}.") from None
    with lock:
        for partial in folder.glob(".*.partial"):  # left by a kill
            partial.unlink()
        yield


def begin(folder: Path, options: Options, fingerprint: str) -> None:
    refuse_used(folder)
    text = yaml.safe_dump(options.to_dict() | {"output": None}, allow_unicode=True, default_flow_style=None)
    write_atomic(folder / CONFIG, f"# data fingerprint: {fingerprint}\n{text}")


def check_same_data(folder: Path, fingerprint: str) -> None:
    if fingerprint.encode() not in (folder / CONFIG).read_bytes():
        raise UserError(f"The data has changed since the run in {folder} began. Restore it, or start a new run.")


def stored_options(folder: Path, given: Mapping[str, Any]) -> Options:
    """The options of the run in ``folder``. ``given`` may say where to continue, but not change what is computed."""
    if not (folder / CONFIG).is_file():
        raise UserError(f"{folder} holds no run to resume.")
    given = parse_dict(given)
    spec = matching_model(folder, str(read_yaml(folder / CONFIG).get("model")), given.get("model"))
    where = {key: value for key, value in given.items() if key in RUNTIME_OPTIONS or key == "data_path"}
    stored, wanted = (resolve(spec, None, [folder / CONFIG], layer) for layer in (where, given))
    if changed := [key for key, value in stored if value != getattr(wanted, key)]:
        raise UserError(f"A resumed run keeps its options, so {changed[0]} cannot change. Start a new run instead.")
    if stored.output and Path(stored.output).resolve() != folder.resolve():
        raise UserError("A resumed run stays in its folder. Leave out --output.")
    return stored.replace(output=str(folder))
