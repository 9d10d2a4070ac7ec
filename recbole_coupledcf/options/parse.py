"""Option values from text and from YAML files, without ``eval``."""

import ast
import re
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

import yaml

from recbole_coupledcf.errors import UserError

MAX_DEPTH = 32
_MAX_VALUES = 100_000
_MAX_BYTES = 1 << 20


class _Loader(yaml.SafeLoader):
    """Reads ``1e-3`` as a number, and leaves ``007``, ``2024-10-12``, ``1:30`` and ``no`` as text."""

    def __init__(self, text: str | bytes) -> None:
        super().__init__(text)
        self.depth = 0
        self.sizes: dict[int, tuple[int, int]] = {}  # each node's values and levels, with its aliases spelt out

    def compose_node(self, parent: Any, index: Any) -> Any:
        is_alias = self.check_event(yaml.AliasEvent)
        self.depth += 1
        node: Any = super().compose_node(parent, index) if self.depth <= MAX_DEPTH else None
        self.depth -= 1
        if node and not is_alias:
            children = [] if node.id == "scalar" else node.value if node.id == "sequence" else chain(*node.value)
            sizes = [self.sizes[id(child)] for child in children]
            self.sizes[id(node)] = 1 + sum(size[0] for size in sizes), 1 + max((size[1] for size in sizes), default=0)
        values, levels = self.sizes.get(id(node), (0, MAX_DEPTH + 1))  # absent if it is too deep, or holds itself
        if values > _MAX_VALUES or levels > MAX_DEPTH:
            raise yaml.YAMLError(f"it is over the limit of {_MAX_VALUES:,} values or {MAX_DEPTH} levels")
        return node


_Loader.yaml_implicit_resolvers = {}
for _tag, _pattern in {
    "null": r"~|null|Null|NULL|None|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*)",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[-+]?[0-9]+[eE][-+]?[0-9]+|[-+]?\.inf",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"^(?:{_pattern})$"), None)


def parse_yaml(text: str | bytes) -> Any:
    return _Loader(text).get_single_data()


def parse_literal(key: str, text: str) -> Any:
    """Read a Python literal, as RecBole users write them, or YAML such as ``[age, gender]`` or ``{mode: full}``."""
    if max(accumulate((letter in "[{(") - (letter in "]})") for letter in text), default=0) > MAX_DEPTH:
        raise UserError(f"The value of {key} is over the limit of {MAX_DEPTH} levels of brackets.")
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        pass
    try:
        # A shell strips the quotes from {"key":1}, and YAML needs a space after the colon.
        return parse_yaml(re.sub(r"(?<=\w):(?=\S)", ": ", text) if text.startswith("{") else text)
    except (yaml.YAMLError, ValueError) as error:
        reason = "Check its brackets and quotes" if isinstance(error, yaml.MarkedYAMLError) else str(error).capitalize()
        raise UserError(f"Cannot read {text[:200]!r} as a value of {key}. {reason}.") from None


def plain(value: Any) -> Any:
    """Without the NumPy scalars and the tuples that search libraries pass."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return [plain(entry) for entry in value] if isinstance(value, tuple | list) else value


def read_yaml(path: str | Path) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            if len(content := file.read(_MAX_BYTES + 1)) > _MAX_BYTES:
                raise yaml.YAMLError(f"it is over the limit of {_MAX_BYTES:,} bytes")
        options = parse_yaml(content)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"Cannot read {path} as YAML: {' '.join(str(error).split())}") from None
    if options is not None and not isinstance(options, dict):
        raise UserError(f"{path} must hold options, one `name: value` on each line.")
    return {str(key): value for key, value in (options or {}).items()}
