"""The types of a spec's names and expressions."""

from collections.abc import Collection
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from autotune_lib.specs.expressions import names_in


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


def one_or_many(value: Any) -> Any:
    return [value] if isinstance(value, str | int | dict) else value


Expression = Annotated[str, BeforeValidator(_as_text), Field(max_length=500)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]*$")]


def check_names(field: str, expressions: Collection[str], known: Collection[str]) -> None:
    for expression in expressions:
        try:
            unknown = names_in(expression).difference(known)
        except ValueError as error:
            raise ValueError(f"{field}: {error}") from None
        if unknown:
            raise ValueError(f"{field}: `{min(unknown)}` is unknown here: choose from {', '.join(sorted(known))}")
