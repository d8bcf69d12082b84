"""Takes a step's arguments apart into tensors, the sizes that may be padded, and all else."""

import copy
import sys
from collections import OrderedDict, UserDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from autotune_lib.integrations.graphed.library_state import VALUES

_COUNTING_NODES = ("x", "pos", "batch", "n_id", "feat", "z")
_DICTS, _BOOKKEEPING = (dict, OrderedDict), {"_mapping", "_parent", "_slice_dict", "_inc_dict", "_cached_attr"}
Reads = set[tuple[Hashable, str]]  # the attributes of PyG's objects that a step uses, by the type of node or edge
# A tensor's role is None if its shape is fixed, or else the axis of its rows. `edge_index` has three: the axes of its
# columns, of the sources and of the targets.
Role = int | tuple[int, int, int] | None


def _is_data(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch_geometric.data.data"), "BaseData", ()))


def _count_nodes(mapping: dict[str, Any]) -> int | None:
    if type(count := mapping.get("num_nodes")) is int:
        return count
    for name in _COUNTING_NODES:
        if isinstance(each := mapping.get(name), Tensor) and each.dim():
            return each.shape[0]
    return None


class Arguments:
    """`signature` has whatever must be equal for one CUDA graph to serve two calls, apart from the axes' `sizes`."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], reads: Reads) -> None:
        self.given, self._reads = (args, kwargs), reads
        self.tensors, self.roles, self.sizes = list[Tensor](), list[Role](), list[int]()
        self.signature: list[Any] = []
        self.objects: list[Any] = []  # such as a model, whose state is watched
        self.stores: list[Any] = []
        self.members: dict[int, Any] = {}  # the places of the `batch` vectors among the tensors, and their stores
        self._take(args)
        if kwargs:
            self._take(kwargs)

    def _take(self, value: Any, role: Role = None) -> None:
        if isinstance(value, Tensor):
            shape = value.shape if role is None else value.shape[1:] if type(role) is int else ()
            self.signature.append(
                (type(value), value.dtype, value.device, value.layout, value.requires_grad, role, shape)
            )
            self.tensors.append(value)
            self.roles.append(role)
        elif type(value) in (tuple, list, *_DICTS) or hasattr(value, "_make"):
            self.signature.append((type(value), tuple(value) if type(value) in _DICTS else len(value)))
            for each in value.values() if type(value) in _DICTS else value:
                self._take(each)
        elif _is_data(value):
            self._take_data(value)
        else:
            self._watch(value)

    def _watch(self, value: Any) -> None:
        if isinstance(value, VALUES) or (type(value) is tuple and all(isinstance(each, VALUES) for each in value)):
            self.signature.append((type(value), repr(value)))
        else:
            self.signature.append(id(value))
            self.objects.append(value)

    def _axis(self, size: int | None) -> int | None:
        if size is None:
            return None
        self.sizes.append(size)
        return len(self.sizes) - 1

    def _take_data(self, data: Any) -> None:
        stores, sizes = [vars(each) for each in data.stores], self.sizes
        nodes: dict[Any, Any] = {own.get("_key"): self._axis(_count_nodes(own["_mapping"])) for own in stores}
        self.stores += stores
        for own in stores:
            key, mapping = own.get("_key"), own["_mapping"]
            links: Any = None
            self.signature.append((type(data), tuple(mapping)))
            for name, value in own.items():  # such as the type of node, or the number of graphs
                if name not in _BOOKKEEPING:
                    self._watch(value)
            ends = (nodes.get(key[0]), nodes.get(key[2])) if type(key) is tuple else (nodes[key],) * 2
            ids = mapping.get("edge_index")
            if type(ids) is Tensor and ids.dtype is torch.int64 and ids.shape[:-1] == (2,) and None not in ends:
                links = (self._axis(ids.shape[1]), *ends)
            for name, value in mapping.items():
                if (key, name) not in self._reads:
                    continue
                role: Any = links if name == "edge_index" else None
                if role is None and type(value) is Tensor and value.dim():
                    of_edges = links[0] if links and sizes[links[0]] == value.shape[0] else None
                    of_nodes = nodes[key] if nodes[key] is not None and sizes[nodes[key]] == value.shape[0] else None
                    is_of_edges = of_nodes is None or (of_edges is not None and name.startswith(("edge", "e_")))
                    role = of_edges if is_of_edges else of_nodes
                    if name == "batch":
                        self.members[len(self.tensors)] = own
                self._take(value, role)

    def graphs(self) -> list[int]:
        """For each `batch` vector, the number of rows that pooling gives if it is not told that."""
        return [_count_graphs(self.tensors[place], own) for place, own in self.members.items()]

    def with_tensors(self, tensors: Sequence[Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Returns new arguments that have these tensors in place of `self.tensors`."""
        left = iter(tensors)

        def of_data(data: Any) -> Any:
            for store in (data := copy.copy(data)).stores:
                key, mapping = vars(store).get("_key"), store._mapping
                mapping.update(
                    {
                        n: _mapped(v, lambda _: next(left), of_data)
                        for n, v in mapping.items()
                        if (key, n) in self._reads
                    }
                )
            return data

        return _mapped(self.given, lambda _: next(left), of_data)


def _count_graphs(members: Tensor, store: dict[str, Any]) -> int:
    """PyG's `Batch` knows on the host where its graphs begin. Any other object costs a wait for the GPU."""
    slices = store.get("_slice_dict") or {}
    starts = next((slices[name] for name in _COUNTING_NODES if name in slices), None)
    if isinstance(starts, Tensor) and starts.is_cpu and (ends := starts.numpy())[-2] < ends[-1] == members.shape[0]:
        return len(ends) - 1
    return pooled_rows(members)


def pooled_rows(members: Tensor) -> int:
    """The rows that PyG's pooling gives for this `batch` vector. It waits for the GPU."""
    return int(members.max()) + 1 if members.numel() else 0


def _mapped(value: Any, of_tensor: Callable[[Any], Any], of_data: Callable[[Any], Any]) -> Any:
    if isinstance(value, Tensor):
        return of_tensor(value)
    if type(value) in _DICTS:
        return type(value)((key, _mapped(each, of_tensor, of_data)) for key, each in value.items())
    if type(value) in (tuple, list) or hasattr(value, "_make"):
        return getattr(value, "_make", type(value))(_mapped(each, of_tensor, of_data) for each in value)
    return of_data(value) if _is_data(value) else value


def moved(given: Any, place: torch.device) -> Any:
    """Moves the arguments to a GPU as the step itself would. PyG's objects change in place."""
    return _mapped(given, lambda tensor: tensor.to(place), lambda data: data.to(place))


class _Recording(UserDict[str, Any]):
    """Notes which attributes are read. A copy of it counts as reading them all."""

    def __init__(self, mapping: dict[str, Any], key: Hashable, reads: Reads) -> None:
        self.data, self._key, self._reads = dict(mapping), key, reads

    def __getitem__(self, name: str) -> Any:
        value, frame = self.data[name], sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith("torch_geometric.data"):
            if frame.f_code.co_name == "apply":  # as `to` does, which reads every attribute and uses none
                return value
            frame = frame.f_back
        self._reads.add((self._key, name))
        return value

    def __copy__(self) -> Any:
        self._reads.update((self._key, name) for name in self.data)
        return dict(self.data)

    def __reduce__(self) -> Any:
        return dict, (self.__copy__(),)

    copy = __copy__


@contextmanager
def recording(arguments: Arguments, reads: Reads) -> Iterator[list[tuple[str, Any, Any]]]:
    """Adds the attributes that the block reads to `reads`. Afterwards the list has each change, as (name, old, new)."""
    changes, stores = list[tuple[str, Any, Any]](), {id(own): (own, own["_mapping"]) for own in arguments.stores}
    for own, mapping in stores.values():
        own["_mapping"] = _Recording(mapping, own.get("_key"), reads)
    try:
        yield changes
    finally:
        for own, mapping in stores.values():
            now, own["_mapping"] = own["_mapping"].data, mapping
            changes += [
                (name, mapping.get(name), now.get(name))
                for name in mapping | now
                if now.get(name) is not mapping.get(name)
            ]
            mapping.clear()
            mapping.update(now)
