"""The kernels on plain arrays that a campaign names, each with its sizes."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from autotune_lib.campaign.work import Dtypes
from autotune_lib.ops.arrays import sizes_label
from autotune_lib.specs.array_file import Size
from autotune_lib.specs.array_spec import load_array_spec
from autotune_lib.specs.documents import Strict, one_or_many
from autotune_lib.specs.shapes import shapes_of


class KernelUse(Strict):
    spec: str  # the name of one of ours, or a path
    sizes: Annotated[list[dict[str, Size]], BeforeValidator(one_or_many), Field(min_length=1)] = [{}]
    dtypes: Dtypes | None = None
    defines: dict[str, str | int | float | None] = {}  # for a loop nest in C
    includes: Annotated[list[str], BeforeValidator(one_or_many)] = []

    @model_validator(mode="before")
    @classmethod
    def _just_a_spec(cls, value: Any) -> Any:
        return {"spec": value} if isinstance(value, str) else value


class KernelInput(BaseModel):
    name: str
    spec: Path
    sizes: dict[str, int]
    dtypes: list[str]
    is_c: bool

    def edition(self) -> str:
        """A text that changes whenever anything that the job's result depends on changes."""
        spec = load_array_spec(self.spec)
        hashes = spec.source_hash + spec.check + spec.owner
        return hashes + spec.file.model_dump_json() + self.model_dump_json(exclude={"spec"})


def kernel_inputs(uses: Sequence[KernelUse], dtypes: Sequence[str]) -> list[KernelInput]:
    """One input for each kernel and set of sizes. An entry with no dtypes gets those of `dtypes` that its spec has."""
    found: dict[str, KernelInput] = {}
    specs = [load_array_spec(Path(use.spec)) for use in uses]
    own = Counter(name for name, _ in {(spec.name, spec.path) for spec in specs if not spec.is_shipped})
    for use, spec in zip(uses, specs, strict=True):
        file = spec.file
        wanted = list(use.dtypes or [dtype for dtype in dtypes if dtype in file.dtypes])
        if not wanted or set(wanted) - set(file.dtypes):
            raise ValueError(f"dtypes: {spec.name} runs only in {' and '.join(file.dtypes)}")
        for given in use.sizes:
            if unknown := given.keys() - file.sizes.keys():
                raise ValueError(
                    f"sizes: {spec.name} has no size `{min(unknown)}`: it has {', '.join(file.sizes) or 'none'}"
                )
            sizes = file.sizes | given
            first = {name: each.values[0] for name, each in file.parameters.items()}
            if empty := [name for name, shape in shapes_of(file, sizes, first).items() if 0 in shape]:
                raise ValueError(f"sizes: with {sizes_label(sizes)}, {empty[0]} is empty")
            name = f"{'' if spec.is_shipped else 'own '}{spec.name} {sizes_label(sizes)}".rstrip()
            name += f" in {spec.path}" * (own[spec.name] > 1 and not spec.is_shipped)
            every = dict.fromkeys([*(found[name].dtypes if name in found else []), *wanted])
            found[name] = KernelInput(name=name, spec=spec.path, sizes=sizes, dtypes=list(every), is_c=file.is_c)
    return list(found.values())
