"""Reading a YAML or JSON file into a model, with errors that name the file and the field."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

MAX_FILE_BYTES, _MAX_VALUES, _MAX_DEPTH = 1_000_000, 200_000, 50

Model = TypeVar("Model", bound=BaseModel)


class Strict(BaseModel):
    """A model in which a mistyped field is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True)


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


def one_or_many(value: Any) -> Any:
    """Lets a single item stand for a list."""
    return [value] if isinstance(value, str | int | dict) else value


Expression = Annotated[str, BeforeValidator(_as_text), Field(max_length=4000)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]*$")]

_TEXT = "tag:yaml.org,2002:str"
# YAML 1.1 reads 0123 as 83, 2:00:00 as 7200 and 2024-01-01 as a date.
_LOOKS_LIKE_A_NUMBER = re.compile(r"[-+]?0[\d_]+|[-+]?[\d_]+(:[\d.]+)+|\d{4}-\d.*")
_TEXT_FIELDS = ("slurm", "results", "gpus", "matrices", "kernels", "specs")
_UNION_MEMBER = re.compile(r"(function-\w+|list)\[.*\]")  # pydantic's label, in an error's place, for a type it tried


def _children(node: yaml.Node) -> list[yaml.Node]:
    """A sequence's items, or a mapping's keys and values."""
    return [part for item in node.value for part in (item if isinstance(item, tuple) else [item])]


def _keep_as_typed(node: yaml.Node, is_deep: bool) -> None:
    """Makes YAML read these scalars as text. A model that wants a number converts it later."""
    if isinstance(node, yaml.ScalarNode):
        node.tag = node.tag if node.tag.endswith((":null", ":merge")) else _TEXT
    elif isinstance(node, yaml.SequenceNode) or is_deep:
        for child in _children(node):
            _keep_as_typed(child, is_deep)


class _Loader(yaml.SafeLoader):
    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        is_text = kind is yaml.ScalarNode and _LOOKS_LIKE_A_NUMBER.fullmatch(value)
        return _TEXT if is_text else super().resolve(kind, value, implicit)

    def fetch_flow_collection_start(self, kind: Any) -> None:
        """Limits the nesting of brackets, since PyYAML's scanner slows down with every open one."""
        if self.flow_level > _MAX_DEPTH:
            raise RecursionError
        super().fetch_flow_collection_start(kind)

    def construct_document(self, node: yaml.Node) -> Any:
        """Limits the size and depth, since aliases can expand a few lines to billions of values or a cycle."""
        level, count = [node], 0
        for _ in range(_MAX_DEPTH):
            collections = [each for each in level if isinstance(each, yaml.CollectionNode)]
            if (count := count + sum(len(each.value) for each in collections)) > _MAX_VALUES:
                break
            level = [child for each in collections for child in _children(each)]
            if not level:
                for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
                    if key.value in _TEXT_FIELDS:
                        _keep_as_typed(value, is_deep=key.value == "slurm")
                return super().construct_document(node)
        raise RecursionError

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Refuses a repeated key, of which PyYAML would silently keep the last."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"`{key.value}` is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_fields(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes")
    try:
        is_json = path.suffix.lower() == ".json"  # JSON is nearly YAML, but its tabs and exponents differ
        fields = json.loads(path.read_bytes()) if is_json else yaml.load(path.read_bytes(), _Loader)
    except json.JSONDecodeError as error:
        raise ValueError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}") from None
    except RecursionError:
        raise ValueError(f"{path} is past the limit of {_MAX_VALUES:,} values in {_MAX_DEPTH} levels") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise ValueError(f"{path}, line {line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise ValueError(f"{path} is not UTF-8 text: {str(error).splitlines()[0]}") from None
    if not isinstance(fields, dict):
        raise ValueError(f"{path} must hold fields in the form `name: value`")
    return fields


def validated(model: type[Model], fields: Mapping[str, Any], origin: Path | str) -> Model:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise ValueError(f"{origin}: " + "; ".join(map(_describe, error.errors()))) from None


def _describe(problem: Mapping[str, Any]) -> str:
    message = "unknown field" if problem["type"] == "extra_forbidden" else problem["msg"].removeprefix("Value error, ")
    where = ".".join(part for part in map(str, problem["loc"]) if not _UNION_MEMBER.fullmatch(part))
    return f"{where}: {message}" if where else message
