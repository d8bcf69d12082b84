"""Records stay current while a format's revision is the same, so its arrays must not change without a new one."""

import hashlib

import numpy as np
import pytest

from autotune_lib.matrix.formats import FORMATS, row_lists
from autotune_lib.matrix.formats.stored import CommunityOrder, Unsuitable
from autotune_lib.programs.device_matrix import DeviceMatrix
from tests.matrices import planted, shuffled_blocks, with_diagonals, with_row_lengths

# For each format, its revision and the digest of what that builds.
KNOWN = {
    "blocks": (1, "be83d26482f4"),
    "half_dia": (1, "11f0ec2b197a"),
    "bundle_pieces": (1, "713602c61d63"),
    "bundle_teams": (1, "35fbb9bb2fe4"),
    "column_pieces": (1, "674ea4699362"),
    "coo": (1, "9c19ac03d2b2"),
    "csr": (1, "37b9da46e856"),
    "csr_segments": (1, "7c4078c61515"),
    "csr_tiles": (1, "5f8306b8cc21"),
    "community_tiles": (1, "b4aefe178a25"),
    "dia": (1, "e88cfe0b29da"),
    "ell": (1, "909059c72d0b"),
    "narrow_teams": (1, "78db1159f151"),
    "row_pieces": (1, "98c06ab3bfc6"),
    "row_teams": (1, "1f06a3ca0b7e"),
    "staged_panels": (1, "d28942fcc4a1"),
    "strips": (1, "c9e151d2cc2c"),
    "tiles_for_scores": (1, "2cb809ab0137"),
    "tiles_for_sums": (1, "62d66b886c82"),
}
SETTINGS = {
    **{"bundle_rows": (2, 4), "groups": (4, 32), "piece_length": (16, 64), "hub_length": (64, 512)},
    **{"sort_window": (1024, 0), "permuted": (0, 1), "long_row": (16, 64), "segment_length": (32, 128)},
    **{"narrow_columns": (0, 1), "items_per_lane": (4, 8), "cached_columns": (0, 64), "spans": (2, 8), "runs": (1, 4)},
    **{"panel_pieces": (64, 512), "stage_columns": (64, 512), "least_uses": (2, 3), "panel_multiple": (1, 2)},
    **{"panel_rows": (16, 32), "wanted_tasks": (4, 64), "similarity": (0, 30), "density": (10, 30)},
    **{"piece_tiles": (2, 8), "piece_steps": (2, 8), "unknowns": (2, 5), "mirrored": (0, 1)},
}


@pytest.fixture(scope="module")
def matrices():
    lengths = [0, 1, 700, *(n * n % 23 for n in range(200)), 70]
    return [
        planted(),
        with_row_lengths(lengths, 900, distinct=True),
        with_diagonals(100, 110, [-9, -1, 0, 1, 2, 12]),
        with_diagonals(70, 70, [-1, 0, 1], weighted=False),
        shuffled_blocks(8, weighted=True),
    ]


def digest_of(name, device, matrices):
    digest, built = hashlib.sha256(), 0
    for matrix in matrices:
        for variant in (0, 1):
            settings = {each: SETTINGS[each][variant] for each in FORMATS[name].settings}
            try:
                stored = DeviceMatrix(device, matrix).format(name, "float32", settings)
            except Unsuitable:
                continue
            built += 1
            numbers = {**stored.sizes, **stored.workspace_bytes, "slot_count": stored.slot_count}
            digest.update(repr(sorted((key, int(number)) for key, number in numbers.items())).encode())
            for key, array in sorted(stored.arrays.items()):
                digest.update(f"{key} {array.dtype} {array.shape}".encode() + array.tobytes())
    assert built >= 2
    return digest.hexdigest()[:12]


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_changes_only_with_its_revision(name, emulated, matrices):
    """If this fails, raise the format's `revision`, and write that and the new digest above."""
    assert (FORMATS[name].revision, digest_of(name, emulated, matrices)) == KNOWN[name]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *(("csr_segments", {"long_row": n, "segment_length": 32, "narrow_columns": 1}) for n in (16, 2048)),
        *(("row_teams", {"groups": 8, "piece_length": 4, "hub_length": 64, "sort_window": n}) for n in (1, 64, 0)),
        *(("row_pieces", {"piece_length": n, "sort_window": w}) for n in (4, 1024) for w in (1, 64, 0, -1)),
    ],
)
@pytest.mark.parametrize("most_on_host", [0, 10**6])
def test_a_list_of_row_pieces_is_the_same_wherever_it_is_made(
    device, matrices, monkeypatch, name, settings, most_on_host
):
    def built(xp):
        order = CommunityOrder(xp.arange(matrix.shape[0]), xp.arange(matrix.shape[0], dtype="int32") * 7 % 5)
        given = {"communities": order} if settings.get("sort_window") == 0 else {}
        stored = FORMATS[name].build(matrix.moved(xp), "float32", **settings, **given)
        assert all(isinstance(array, xp.ndarray) for array in stored.arrays.values())
        return stored.sizes, {key: (array.dtype, array.shape, array.tolist()) for key, array in stored.arrays.items()}

    matrix = matrices[1]
    expected = built(np)
    monkeypatch.setattr(row_lists, "_MOST_ON_HOST", most_on_host)
    with device.setup():
        assert built(device.xp) == expected


@pytest.mark.parametrize("span", [1, 200, 70_000, 2**20])
def test_keys_of_any_span_are_ordered_stably(device, span):
    random = np.random.default_rng(0)
    first, second = 2**30 + random.integers(0, 3, 500), 2**20 + random.integers(0, span, 500)
    with device.setup():
        order = row_lists.order_by(device.xp.asarray(first), (device.xp.asarray(second), 21)).tolist()
    assert order == sorted(range(500), key=lambda place: (first[place], second[place]))
