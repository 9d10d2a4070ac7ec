"""Which models exist and which options each takes, read from RecBole's files without importing them."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from recbole_coupledcf.errors import UserError, unknown
from recbole_coupledcf.options.parse import read_yaml
from recbole_coupledcf.resources import PROPERTIES, recbole_folder

PAPER_MODELS = ("DeepCF", "lCoupledCF", "gCoupledCF", "CoupledCF")
OUR_MODELS = (*PAPER_MODELS, "CoupledCFPlus")
COLD_BASELINES = ("AttributeRidge", "AttributeCosine")


@cache
def _sources(*families: str) -> dict[str, Path]:
    found = {}
    for family in families:
        for path in sorted((recbole_folder() / "model" / f"{family}_recommender").glob("*.py")):
            if match := re.search(rf"^class ({path.stem})\(", path.read_text(encoding="utf-8"), re.M | re.I):
                found[match[1]] = path
    return found


def recbole_models() -> dict[str, Path]:
    return _sources("general", "context_aware")


def all_models() -> list[str]:
    return [*OUR_MODELS, *COLD_BASELINES, *recbole_models()]


def check_model(name: str) -> None:
    if name in all_models():
        return
    if name in _sources("sequential", "knowledge_aware", "exlib"):
        raise UserError(f"{name} cannot run here: only RecBole's general and context-aware models do.")
    raise unknown("model", name, all_models())


@cache
def general_defaults() -> tuple[dict[str, Any], ...]:
    """The layers that every model starts from."""
    stock = recbole_folder() / "properties"
    return (
        read_yaml(stock / "overall.yaml"),
        read_yaml(stock / "dataset/sample.yaml"),
        read_yaml(PROPERTIES / "overall.yaml"),
    )


@cache
def model_defaults(name: str) -> dict[str, Any]:
    if name not in recbole_models():
        return read_yaml(PROPERTIES / "model" / f"{name}.yaml")
    source = recbole_models()[name]
    stock = recbole_folder() / "properties" / "model" / f"{name}.yaml"
    ours = read_yaml(PROPERTIES / "model" / "baselines.yaml")
    # Some models read options that their YAML does not list.
    read = set(re.findall(r"""config\[["'](\w+)["']\]""", source.read_text(encoding="utf-8")))
    return {
        **dict.fromkeys(sorted(read.difference(*general_defaults()))),
        **(read_yaml(stock) if stock.is_file() else {}),
        **(ours["pointwise"] if name in _sources("context_aware") else {}),
        **ours["models"].get(name, {}),
    }


def option_names(model: str) -> set[str]:
    return {"model", "dataset"}.union(*general_defaults(), model_defaults(model))
