"""Removes the dependences that exist only because a variable is used again, or is overwritten after it is read."""

from collections.abc import Sequence
from dataclasses import replace

import islpy as isl
from scipy.cluster.hierarchy import DisjointSet

from autotune_lib.generators.expressions import Access, Expression, Name, cast, parts_of, rewritten
from autotune_lib.generators.nests.dependences import alike_in, common_loops, dependences, meeting, named, schedule_of
from autotune_lib.generators.nests.model import Loop, Nest, Statement, Variable
from autotune_lib.generators.nests.sets import DIM, union

_MOST_PARTS = 600  # of an expression that a temporary's value is written into
Flow = tuple[Statement, Statement, isl.Map]  # from the iterations that write a value to those that read it


def privatise(nest: Nest) -> None:
    for variable in [each for each in nest.variables.values() if not (each.declared or each.is_parameter)]:
        _expand_scalar(nest, variable)
    for variable in [each for each in nest.variables.values() if each.private_sides]:
        _write_out(nest, variable)
    _expand_arrays(nest)
    for statement in list(nest.statements):
        _copy_before_overwriting(nest, statement)
    _drop_unread(nest)


def _users(nest: Nest, array: str) -> list[Statement]:
    return [each for each in nest.statements if any(access.array == array for access, _ in each.accesses)]


def _flows(users: Sequence[Statement], array: str) -> tuple[list[Flow], bool]:
    """The flows of an array's values, and whether any value is read that the nest has not written."""
    reads = [(at, cells) for at, each in enumerate(users) for access, cells in each.all_reads if access.array == array]
    writes = [(at, each.written) for at, each in enumerate(users) if each.target.array == array]
    accesses = isl.UnionAccessInfo.from_sink(named(reads)).set_must_source(named(writes))
    try:
        flow = accesses.set_schedule_map(schedule_of(users)).compute_flow()
    except isl.Error:  # it fails on some sets with strides. Any earlier write may then be the source
        return [
            (users[a], users[b], meeting(users[a], one, users[b], other)) for a, one in writes for b, other in reads
        ], True
    maps: list[isl.Map] = []
    flow.get_must_dependence().foreach_map(maps.append)
    ends = (isl.dim_type.in_, isl.dim_type.out)
    found = [
        (
            users[int(each.get_tuple_name(ends[0])[1:])],
            users[int(each.get_tuple_name(ends[1])[1:])],
            each.reset_tuple_id(ends[0]).reset_tuple_id(ends[1]),
        )
        for each in maps
    ]
    return found, not flow.get_may_no_source().is_empty()


def _private_loops(users: Sequence[Statement], flows: Sequence[Flow]) -> list[Loop]:
    """The outer loops in whose iterations every value stays."""
    loops = common_loops(*users)
    for place in range(len(loops)):
        if not all(pairs <= alike_in(writer, reader, [place]) for writer, reader, pairs in flows):
            return loops[:place]
    return loops


def _expand_scalar(nest: Nest, variable: Variable) -> None:
    """Gives each separate use of a scalar its own variable, with an element for each iteration that it stays in."""
    if not (users := _users(nest, variable.name)):
        return
    flows, uses = _flows(users, variable.name)[0], DisjointSet(users)
    for writer, reader, _ in flows:
        uses.merge(writer, reader)
    old = Access(variable.name, (), variable.type)
    for number, use in enumerate(groups := sorted(uses.subsets(), key=lambda use: min(each.places for each in use))):
        loops = _private_loops(list(use), [each for each in flows if each[0] in use])
        own = variable if len(groups) == 1 else nest.new_variable(variable, str(number))
        own.private_sides, new = len(loops), Access(own.name, tuple(Name(each.name) for each in loops), own.type)
        nest.statements = [each.changed({old: new}) if each in use else each for each in nest.statements]


def _write_out(nest: Nest, variable: Variable) -> None:
    """Puts a temporary's value where it is read, if that is in the same loop and would be the same there."""
    users = _users(nest, variable.name)
    writers = [each for each in users if each.target.array == variable.name]
    if len(writers) != 1 or (writer := writers[0]).target in parts_of(writer.value):
        return
    readers = [each for each in users if each is not writer]
    if any(
        each.loops != writer.loops or each.places < writer.places or not each.domain <= writer.domain
        for each in readers
    ):
        return
    last = max((each.places for each in readers), default=writer.places)
    for between in (each for each in nest.statements if writer.places < each.places < last):
        writes_an_input = any(access.array == between.target.array for access, _ in writer.reads)
        pairs = dependences(writer, between) if writes_an_input else None
        if pairs is not None and not (pairs & alike_in(writer, between, range(len(writer.loops)))).is_empty():
            return
    changed = {each: each.changed({writer.target: cast(writer.value, variable.type)}) for each in readers}
    if all(len(list(parts_of(each.value))) <= _MOST_PARTS for each in changed.values()):
        nest.statements = [changed.get(each, each) for each in nest.statements if each is not writer]


def _expand_arrays(nest: Nest) -> None:
    """Gives a scratch array a copy for each iteration of the loops that this makes parallel."""
    private: dict[str, list[Loop]] = {}
    for name in dict.fromkeys(
        each.target.array for each in nest.statements if nest.variables[each.target.array].declared
    ):
        if common_loops(*(users := _users(nest, name))):
            flows, reads_older_values = _flows(users, name)
            private[name] = [] if reads_older_values or not flows else _private_loops(users, flows)
    gaining: dict[str, list[Loop]] = {name: [] for name in private}
    for loop in dict.fromkeys(loop for loops in private.values() for loop in loops):
        carried = _carried_by(nest, loop)
        for name in carried if all(loop in private.get(each, ()) for each in carried) else ():
            gaining[name].append(loop)
    for name, loops in gaining.items():
        if loops:
            _expand_array(nest, nest.variables[name], loops)


def _carried_by(nest: Nest, loop: Loop) -> list[str]:
    """The arrays with an element that two iterations of the loop touch, of which one writes it."""
    inside, found = [each for each in nest.statements if loop in each.loops], []
    place = inside[0].loops.index(loop)
    for writer in inside:
        for other in inside:
            apart = alike_in(writer, other, range(place)) - alike_in(writer, other, [place])
            touched = (cells for access, cells in other.accesses if access.array == writer.target.array)
            if any(not (writer.written.apply_range(cells.reverse()) & apart).is_empty() for cells in touched):
                found.append(writer.target.array)
    return list(dict.fromkeys(found))


def _expand_array(nest: Nest, variable: Variable, loops: Sequence[Loop]) -> None:
    """The caller still gets the last value of each element."""
    own, users = nest.new_variable(variable, "private"), _users(nest, variable.name)
    own.private_sides, writers = len(loops), [each for each in users if each.target.array == variable.name]

    def private(part: Expression) -> Access | None:
        if isinstance(part, Access) and part.array == variable.name:
            return Access(own.name, (*(Name(each.name) for each in loops), *part.operands), own.type)
        return None

    for statement in users:
        target = private(statement.target) or statement.target
        changed = [replace(statement, target=target, value=rewritten(statement.value, private))]
        if statement in writers and variable.is_parameter:
            overwritten = union(meeting(statement, statement.written, each, each.written).domain() for each in writers)
            if not (last := (statement.domain - overwritten).coalesce()).is_empty():
                places = (*statement.places[:-1], statement.places[-1] + 1)
                changed.append(replace(statement, places=places, domain=last, value=target))
        place = nest.statements.index(statement)
        nest.statements[place : place + 1] = changed


def _copy_before_overwriting(nest: Nest, statement: Statement) -> None:
    """Lets a statement such as `a[i] = a[i + 1]` read a copy, if only the overwriting of what it reads orders it."""
    array = statement.target.array
    writers = [each for each in nest.statements if each.target.array == array]
    reads = [(access, cells) for access, cells in statement.reads if access.array == array]
    overwritten = [
        (a, cells) for a, cells in reads if not meeting(statement, cells, statement, statement.written).is_empty()
    ]
    is_original = all(
        meeting(each, each.written, statement, cells).is_empty() for each in writers for _, cells in overwritten
    )
    if not (overwritten and is_original and nest.variables[array].is_parameter):
        return
    copy = nest.new_variable(nest.variables[array], "before")
    copied: dict[Expression, Expression] = {each: replace(each, array=copy.name) for each, _ in overwritten}
    changed = replace(statement, value=rewritten(statement.value, copied.get))
    if statement.target in dict(overwritten) or dependences(changed, changed) is not None:
        del nest.variables[copy.name]
        return
    cells = union(each.range() for _, each in overwritten)
    loops = tuple(Loop(f"{copy.name}_index{dim}", 1) for dim in range(cells.dim(DIM)))
    source = Access(array, tuple(Name(each.name) for each in loops), copy.type)
    places = (-len(nest.statements), *[0] * len(loops))
    nest.statements[nest.statements.index(statement)] = changed
    nest.statements.insert(0, Statement(loops, places, cells, replace(source, array=copy.name), source, statement.line))


def _drop_unread(nest: Nest) -> None:
    """Drops the statements on which no array of the caller's depends."""
    needed = {each.name for each in nest.parameters}
    while (
        more := {access.array for each in nest.statements if each.target.array in needed for access, _ in each.reads}
        - needed
    ):
        needed |= more
    nest.statements = [each for each in nest.statements if each.target.array in needed]
