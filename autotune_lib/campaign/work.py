"""The part of a campaign file that says what to do with each matrix."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PositiveInt, field_validator, model_validator

from autotune_lib.matrix.csr import Csr
from autotune_lib.matrix.dtypes import Dtype, converted
from autotune_lib.matrix.hashing import pair_numbers, random_values
from autotune_lib.ops import OPERATIONS, operation_named
from autotune_lib.ops.case import Case
from autotune_lib.ops.sparse import MAX_FEATURES, Preconditioner, Request, Score
from autotune_lib.ops.spmm import Reduction
from autotune_lib.programs.stored_values import CODES
from autotune_lib.specs.documents import Strict, one_or_many
from autotune_lib.tuning.settings import Settings

Dtypes = Annotated[list[Dtype], BeforeValidator(one_or_many), Field(min_length=1)]
Width = Annotated[int, Field(ge=1, le=MAX_FEATURES)]
Widths = Annotated[list[Width], BeforeValidator(one_or_many), Field(min_length=1)]


class Use(Strict):
    """An operation, with the arguments that matter to tuning."""

    op: str
    dtypes: Dtypes | None = None
    widths: Widths | None = None
    value_width: Width | None = None
    heads: PositiveInt = 1
    reduce: Reduction = "sum"
    values: bool = False
    bias: bool = False
    allow_tf32: bool = False
    score: Score = "dot"
    dropout: bool = False
    edges: bool = False
    shared_bias: bool = False
    preconditioner: Preconditioner = "none"
    backward: bool = False

    @model_validator(mode="before")
    @classmethod
    def _just_a_name(cls, value: Any) -> Any:
        return {"op": value} if isinstance(value, str) else value

    @field_validator("op")
    @classmethod
    def _exists(cls, name: str) -> str:
        return operation_named(name).name

    @model_validator(mode="after")
    def _attention_is_plain(self) -> Self:
        if self.op == "attention" and (self.score != "dot" or self.dropout or self.edges or self.shared_bias):
            raise ValueError("op: attention with a score, dropout, edges or a shared bias is called `attend`")
        return self

    def request(self, dtype: str, width: int) -> Request:
        return Request(dtype, width, **self.model_dump(exclude={"op", "dtypes", "widths", "backward"}))


class Work(Settings):
    operations: Annotated[list[Use], BeforeValidator(one_or_many), Field(min_length=1)] = [Use(op="spmv")]
    dtypes: Dtypes = ["float32", "float64"]
    widths: Widths = [32, 128]
    random_values: bool = False

    @model_validator(mode="after")
    def _each_has_a_dtype(self) -> Self:
        for use in self.operations:
            if not self._dtypes(use):
                raise ValueError(f"dtypes: {use.op} runs only in {' and '.join(OPERATIONS[use.op].dtypes)}")
        return self

    def _dtypes(self, use: Use) -> list[Dtype]:
        return [dtype for dtype in use.dtypes or self.dtypes if dtype in OPERATIONS[use.op].dtypes]

    @property
    def operation_names(self) -> set[str]:
        """The operations that are asked for, and those of their composites' steps."""
        return {name for use in self.operations for name in (use.op, *OPERATIONS[use.op].step_operations)}

    def includes(self, op: str, dtype: str) -> bool:
        return any(use.op == op and dtype in self._dtypes(use) for use in self.operations)

    def as_measured(self, matrix: Csr) -> Csr:
        """The matrix as it is tuned: its values, if any, are replaced by random ones of magnitude near 1.

        Records hold for any values on a structure. Random values expose every lost or misplaced term, and suit the
        check's tolerance and float16's range. Unless `random_values` is set, they are as symmetric as the originals,
        and compress as well.
        """
        if matrix.values is None and not self.random_values:
            return matrix
        xp, own, values = matrix.xp, matrix.values, random_values(matrix.xp, matrix.nnz, "values")
        if own is not None and not self.random_values:
            count = max(1, distinct if (distinct := len(xp.unique(own))) < CODES else matrix.nnz)
            values = values[pair_numbers(matrix, count) if matrix.is_symmetric() else xp.arange(matrix.nnz) % count]
            if distinct >= CODES and (converted(converted(own, "float32"), "float64") == own).all():
                values = values.astype("float32")
        return dataclasses.replace(matrix, values=values)

    def requests(self) -> Iterator[tuple[Use, Dtype, int]]:
        for use in self.operations:
            widths = use.widths or (self.widths if OPERATIONS[use.op].has_width else [1])
            yield from itertools.product([use], self._dtypes(use), widths)

    def on_one_side(self, is_transposed: bool) -> "Work | None":
        """The work on the matrix, or on its transpose, with backward passes listed as operations. None if empty."""
        uses = [] if is_transposed else [use.model_copy(update={"backward": False}) for use in self.operations]
        for use, dtype, width in (each for each in self.requests() if each[0].backward):
            passes = OPERATIONS[use.op].backward(use.request(dtype, width))
            uses += [Use(op=each.op, **each.request.as_use()) for each in passes if each.is_transposed == is_transposed]
        return self.model_copy(update={"operations": uses}) if uses else None

    def cases(self, matrix: Csr) -> list[Case]:
        """The cases to tune. Each requested case follows its operation's `companions` and its composite's steps."""
        found: list[Case] = []
        for use, dtype, width in self.requests():
            case = (operation := OPERATIONS[use.op]).case(matrix, use.request(dtype, width))
            composite = operation.composite(matrix, case)
            found += [OPERATIONS[each.op].case(matrix, each.request) for each in operation.companions(case)]
            found += [*(step.tuned_as for step in (composite.steps.values() if composite else ())), case]
        return list(dict.fromkeys(found))
