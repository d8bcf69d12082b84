"""Memory that is handed out again within one set-up."""

import gc
import itertools

from autotune_lib.gpu.context import at_end_of
from autotune_lib.gpu.memory import Block, Temporaries


def test_a_block_is_freed_once_and_never_lent_afterwards():
    addresses, freed = itertools.count(), []

    def allocate(size_bytes):
        at_end_of(block := Block(), freed.append, address := next(addresses))
        return address, block

    temporaries = Temporaries(allocate)
    cycle = [*temporaries.allocate(100)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    (again, loan), other = temporaries.allocate(100), temporaries.allocate(100)[0]
    assert (again, other, freed) == (0, 1, [])
    temporaries.close()
    assert freed == [1]
    del loan
    assert freed == [1, 0]
