"""python -m benchmarks.known_code: makes the installed PyG one whose layers may run on our kernels.

It prints the functions that are new. Compare each with the version before, and run tests/pytorch, before you commit.
"""

import json

import torch
from torch_geometric import nn

from autotune_lib.integrations.pyg import known_code
from autotune_lib.integrations.pyg.accelerated import REDUCTIONS
from autotune_lib.integrations.pyg.places import places_of
from autotune_lib.integrations.pyg.swapping import STAND_INS

_ARGUMENTS = {
    nn.GINConv: (torch.nn.Identity(),),
    nn.GINEConv: (torch.nn.Identity(),),
    nn.LGConv: (),
    nn.RGCNConv: (1, 1, 1),
}


def _digests() -> set[tuple[str, str]]:
    places = [each for ours in STAND_INS.values() for kind in REDUCTIONS for each in places_of(ours, kind)]
    return {(each.entry, str(known_code.digest_of(getattr(each.owner, each.name, None)))) for each in places}


def main() -> None:
    found = _digests()
    for plain in STAND_INS:  # PyG generates some methods of a class when it makes the first layer
        plain(*_ARGUMENTS.get(plain, (1, 1)))
    for entry, digest in sorted(found | _digests()):
        if digest not in (known := known_code.KNOWN.setdefault(entry, [])):
            known.append(digest)
            print(entry)
    lines = [f"  {json.dumps(entry)}: {json.dumps(each)}" for entry, each in sorted(known_code.KNOWN.items())]
    known_code.TABLE.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


if __name__ == "__main__":
    main()
