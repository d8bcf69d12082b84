"""Writes a host function with the C function's own signature, which a program links to in its place."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations

from autotune_lib.generators.expressions import Expression, Name, applied, braced, in_c, substituted, type_in_c, whole
from autotune_lib.generators.nests.kernels.writer import Generated, Launch, Repeat
from autotune_lib.generators.nests.model import Nest, Variable
from autotune_lib.generators.nests.sets import TRUE, parameters_where, test_for
from autotune_lib.generators.nests.shapes import last_cell
from autotune_lib.generators.nests.writing import HEADING, declared_lengths, written_arrays
from autotune_lib.matrix.csr import MAX_SIZE


def _launches(steps: Sequence[Launch | Repeat], renamed: Mapping[str, Expression]) -> Iterator[str]:
    def text(value: Expression) -> str:
        return in_c(substituted(value, renamed))

    for step in steps:
        if isinstance(step, Repeat):
            first, last, name = text(step.values.first), text(step.values.last), step.counter
            yield from braced(
                f"for (int64 {name} = {first}; {name} <= {last}; {name} += {text(step.step)})",
                _launches(step.body, renamed),
            )
            continue
        geometry = ", ".join(map(text, (step.blocks, step.threads, step.shared_bytes)))
        call = [f"nest::launch({step.kernel}<{', '.join(step.constants)}>, {geometry}, {str(step.overlaps).lower()},"]
        call.append(f"    {', '.join(map(text, step.arguments))});")
        yield from call if step.when == TRUE else braced(f"if ({text(step.when)})", call)


def _declared(variable: Variable, is_written: bool) -> str:
    kind = type_in_c(variable.type, "")
    return f"{'const ' * (not is_written)}{kind}* {variable.name}" if variable.sides else f"{kind} {variable.name}"


def _on_gpu(nest: Nest, array: Variable, is_written: bool, text: Callable[[Expression], str]) -> str:
    """Declares the array as the kernels take it, from the sides that they use and those that the caller has."""
    lengths = [None] * len(array.sides) if array.is_flat else [None, *declared_lengths(array)[1:]]
    declared = [side if length is None else whole(length) for side, length in zip(array.sides, lengths, strict=True)]
    is_used, last = last_cell(nest, array)
    shapes = ", ".join(f"{{{', '.join(map(text, own))}}}" for own in (array.sides, declared, last))
    arguments = f"{array.name}, {shapes}, bool({text(is_used)}), {str(is_written).lower()}"
    return f"nest::Array<{type_in_c(array.type, '')}> {array.name}_on_gpu({arguments});"


def host_source(generated: Generated, constants: Mapping[str, int], origin: str) -> str:
    """`constants` are the parameters and the terms that are compiled in, and `origin` says where they are from."""
    nest, written = generated.nest, written_arrays(generated.nest)
    arrays, sizes = [each for each in nest.parameters if each.sides], {each: Name(f"{each}_64") for each in nest.sizes}
    renamed: dict[str, Expression] = {**sizes, **{each.name: Name(f"{each.name}_on_gpu") for each in arrays}}

    def text(value: Expression) -> str:
        return in_c(substituted(value, renamed))

    in_range = [applied(*each) for size in nest.sizes for each in ((">=", size, 0), ("<=", size, MAX_SIZE))]
    is_valid = applied("&&", *in_range, test_for(nest.valid, parameters_where(*in_range)))
    lines = [f"constexpr int {name} = {value};" for name, value in constants.items()]
    lines += [f"const int64 {each.name} = {name};" for name, each in sizes.items()]
    lines += [f'nest::require({text(is_valid)}, "{nest.function} is not defined for these sizes");']
    lines += ["[[maybe_unused]] const int64 value_bytes = sizeof(value_t);"]
    lines += [
        f"[[maybe_unused]] const int64 {name} = {text(each)};"
        for name, each in generated.terms.items()
        if name not in constants
    ]
    lines += [_on_gpu(nest, each, each.name in written, text) for each in arrays]
    for one, other in (pair for pair in combinations(arrays, 2) if written & {each.name for each in pair}):
        message = f"{one.spelling} overlaps {other.spelling}"
        lines.append(f'nest::require({one.name}_on_gpu.is_apart_from({other.name}_on_gpu), "{message}");')
    lines += [f"const nest::Workspace {name}({text(each)});" for name, each in generated.workspace.items()]
    lines += [*_launches(generated.launches, renamed), "nest::check(cudaStreamSynchronize(0));"]
    signature = ", ".join(_declared(each, each.name in written) for each in nest.parameters)
    return "\n".join(
        [
            f"// {HEADING} {nest.function}, with {origin}. Link it in that function's place.",
            f"using value_t = {nest.real or 'float'};",
            f'#include "{generated.name}.cu"',
            '#include "nests/host.cuh"',
            "",
            *braced(f'extern "C" void {nest.function}({signature})', lines),
            "",
        ]
    )
