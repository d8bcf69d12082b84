"""Memory that is handed out again within one set-up."""

import gc
import itertools
import weakref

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


def test_a_temporary_is_handed_out_again_only_within_its_set_up():
    alive = weakref.WeakSet()

    def allocate(size_bytes):
        alive.add(block := Block())
        return id(block), block

    temporaries = Temporaries(allocate)
    first = temporaries.allocate(1_000_000)[0]
    (again, outliving), (other, _) = temporaries.allocate(999_000), temporaries.allocate(999_000)
    del _
    assert (again, len(alive)) == (first, 2) and other != first
    temporaries.close()
    assert len(alive) == 1
    del outliving
    assert not alive
