"""Option values from text and from YAML files, without ``eval``."""

import ast
import re
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from recbole_coupledcf.errors import UserError

MAX_DEPTH = 32
_MAX_VALUES = 100_000
_MAX_BYTES = 1 << 20
_TOO_LARGE = f"it is over the limit of {_MAX_VALUES:,} values or {MAX_DEPTH} levels"
_QUOTED_CHARACTERS = 200  # of a value, in a message

# The unquoted values that are not text, by their YAML tag.
_IMPLICIT_TYPES = {
    "null": r"~|null|Null|NULL|None|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*)",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[-+]?[0-9]+[eE][-+]?[0-9]+|[-+]?\.inf",
    "merge": r"<<",
}


class _Loader(yaml.SafeLoader):
    """A safe YAML loader that limits the size and the depth of a document.

    It reads ``1e-3`` as a number, and leaves ``007``, ``2024-10-12``, ``1:30`` and ``no`` as text.
    """

    def __init__(self, text: str | bytes) -> None:
        super().__init__(text)
        self.depth = 0
        self.sizes: dict[int, tuple[int, int]] = {}  # `_size` of each finished node, by its id

    def compose_node(self, parent: Any, index: Any) -> Any:
        is_alias = self.check_event(yaml.AliasEvent)
        if self.depth >= MAX_DEPTH:
            raise yaml.YAMLError(_TOO_LARGE)
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1

        if not is_alias:
            self.sizes[id(node)] = self._size(node)
        elif id(node) not in self.sizes:  # the node is unfinished, so it holds itself
            raise yaml.YAMLError(_TOO_LARGE)

        values, levels = self.sizes[id(node)]
        if values > _MAX_VALUES or levels > MAX_DEPTH:
            raise yaml.YAMLError(_TOO_LARGE)
        return node

    def _size(self, node: Any) -> tuple[int, int]:
        """How many values and levels a node has, with its aliases spelt out."""
        if node.id == "scalar":
            return 1, 1
        children = node.value if node.id == "sequence" else chain(*node.value)
        values = 0
        levels = 0
        for child in children:
            child_values, child_levels = self.sizes[id(child)]
            values += child_values
            levels = max(levels, child_levels)
        return values + 1, levels + 1


_Loader.yaml_implicit_resolvers = {}
for _tag, _pattern in _IMPLICIT_TYPES.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"^(?:{_pattern})$"), None)


def parse_yaml(text: str | bytes) -> Any:
    return _Loader(text).get_single_data()


def parse_literal(key: str, text: str) -> Any:
    """Read a Python literal, as RecBole users write them, or YAML such as ``[age, gender]`` or ``{mode: full}``."""
    if _bracket_depth(text) > MAX_DEPTH:
        raise UserError(f"The value of {key} is over the limit of {MAX_DEPTH} levels of brackets.")
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        pass

    as_yaml = text
    if text.startswith("{"):
        # A shell strips the quotes from {"key":1}, and YAML needs a space after the colon.
        as_yaml = re.sub(r"(?<=\w):(?=\S)", ": ", text)
    try:
        return parse_yaml(as_yaml)
    except (yaml.YAMLError, ValueError) as error:
        is_syntax_error = isinstance(error, yaml.MarkedYAMLError)
        reason = "Check its brackets and quotes" if is_syntax_error else str(error).capitalize()
        raise UserError(f"Cannot read {text[:_QUOTED_CHARACTERS]!r} as a value of {key}. {reason}.") from None


def _bracket_depth(text: str) -> int:
    """The most brackets that are open at once."""
    depth = 0
    deepest = 0
    for letter in text:
        if letter in "[{(":
            depth += 1
            deepest = max(deepest, depth)
        elif letter in "]})":
            depth -= 1
    return deepest


def plain(value: Any) -> Any:
    """The value in plain Python types, without the NumPy scalars and the tuples that search libraries pass."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, tuple | list):
        return [plain(entry) for entry in value]
    return value


def read_yaml(path: str | Path) -> dict[str, Any]:
    """The mapping in a YAML file. An empty file gives an empty one."""
    try:
        with open(path, "rb") as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise yaml.YAMLError(f"it is over the limit of {_MAX_BYTES:,} bytes")
        options = parse_yaml(content)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except (yaml.YAMLError, ValueError) as error:
        reason = " ".join(str(error).split())
        raise UserError(f"Cannot read {path} as YAML: {reason}") from None

    if options is None:
        return {}
    if not isinstance(options, dict):
        raise UserError(f"{path} must hold options, one `name: value` on each line.")
    return {str(key): value for key, value in options.items()}
