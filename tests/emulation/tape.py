"""A CUDA graph on the CPU: a list of torch's operators, which a replay runs again on the same memory."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


def _on_the_same_memory(values):
    def alias(tensor):
        empty = torch.empty(0, dtype=tensor.dtype)
        return empty.set_(tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())

    return tree_map_only(torch.Tensor, alias, values)


def _written(operator, args, kwargs):
    for place, each in enumerate(operator._schema.arguments):
        if (each.alias_info and each.alias_info.is_write) or each.name.startswith("running_"):
            given = args[place] if place < len(args) else kwargs.get(each.name)
            yield from filter(torch.is_tensor, tree_leaves(given))


class Tape(TorchDispatchMode):
    """A capture has to compute, so its end undoes what it has written."""

    def capture_begin(self, *_, **__):
        self._calls, self._saved, self._draws = [], [], torch.get_rng_state()
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)
        with torch._C.DisableTorchFunction():
            for tensor, saved in reversed(self._saved):
                tensor.copy_(saved)
        torch.set_rng_state(self._draws)

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operator.namespace == "profiler" or operator.is_view or torch.Tag.inplace_view in operator.tags:
            return operator(*args, **kwargs)
        with torch._C.DisableTorchFunction():
            inputs = _on_the_same_memory((args, kwargs))
            self._saved += [(each, each.clone()) for each in _written(operator, *inputs)]
            result = operator(*args, **kwargs)
            self._calls.append((operator, *inputs, tree_leaves(_on_the_same_memory(result))))
        return result

    @torch.no_grad()
    def replay(self):
        for operator, args, kwargs, results in self._calls:
            for old, new in zip(results, tree_leaves(operator(*args, **kwargs)), strict=True):
                if torch.is_tensor(old):
                    old.copy_(new)
