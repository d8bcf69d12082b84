"""What a line-by-line reader makes of a file that has loaded, and random changes to small files."""

import csv
import re

import numpy as np

BANNER = "%%MatrixMarket matrix"
MARKET_FILES = [
    f"{BANNER} coordinate real general\n% note\n3 4 4\n1 1 -1.5e-3\n3 4 .25\n2 1 7\n1 1 2.E+1\n",
    f"{BANNER} coordinate integer symmetric\n3 3 3\n2 1 4\n3 3 -5\n 3\t1  6\r\n",
    f"{BANNER} coordinate pattern symmetric\n3 3 3\n2 1\n1 2\n3 2\n",
    f"{BANNER} coordinate real skew-symmetric\n3 3 2\n2 1 1e2\n3 1 -inf\n",
    f"{BANNER} array real general\n2 2\n1\n-2.5\n\n3e1\n+4\n",
    f"{BANNER} array real symmetric\n2 2\n1\n2\n3\n",
    f"{BANNER} array real skew-symmetric\n3 3\n1\n2\n3\n",
]
EDGE_FILES = ["0 1 1.5\n2\t0  -3e1\n1 1 4\n", '0,1,2.5\n"2", 3,4\n\n1,0,.5\n', "0 1\n0 3 # note\n% more\n2 2\n"]
PIECES = [*"0123456789", *" \t\n" * 3, *'+-.eE%#,;"\r\0x_', "\r\n", "nan", "00", "é", "\x0c", "99999999999999999999"]


def changed(text, random):
    for _ in range(random.choice([1, 1, 2, 3, 6])):
        start = random.randrange(
            0 if random.random() < 0.1 else max(0, text.find("\n") - 1) * text.startswith("%"), len(text) + 1
        )
        text = text[:start] + random.choice(["", *PIECES]) + text[start + random.choice([0, 0, 1, 1, 4]) :]
    return text.encode()


def number(field):
    assert "_" not in field and field.isascii()
    return float(field)


def add(entries, row, column, value):
    assert row == int(row) >= 0 and column == int(column) >= 0
    entries[row, column] = entries.get((row, column), 0) + value


def plain_market(contents):
    banner, *lines = (line for line in contents.split(b"\n") if line.strip())
    layout, field, symmetry = banner.lower().partition(b"matrixmarket")[2].decode().split()[1:4]
    sizes, *listed = ([number(f.decode()) for f in line.split()] for line in lines if not line.strip().startswith(b"%"))
    (rows, cols), sign = map(int, sizes[:2]), {"general": 0, "symmetric": 1, "skew-symmetric": -1}[symmetry]
    if layout == "array":
        places = [(i + 1, j + 1) for j in range(cols) for i in range(j + (sign < 0) if sign else 0, rows)]
        listed = [[*place, *value] for place, value in zip(places, listed, strict=True)]
    else:
        assert sizes[2:] == [len(listed)]
    entries = {}
    for row, column, value in ([*each, 1] if field == "pattern" else each for each in listed):
        assert row <= rows and column <= cols
        add(entries, row - 1, column - 1, value)
    return {(j, i): sign * value for (i, j), value in entries.items() if sign} | entries


def may_have_a_title(contents):
    lines = (line for line in contents.decode().splitlines() if re.search(r'[^\s,;"]', line))
    first = next((line for line in lines if not line.lstrip(' \t"').startswith(("#", "%"))), "")
    return re.match(r"(_.*|\D*)[^\W\d_]", first) or len(re.findall(r'[\s,;"][^\W\d_]{3}', first)) > 1


def plain_edges(contents):
    """For a file with no header or title."""
    text, entries = contents.decode().replace("\r\n", "\n").replace("\r", "\n"), {}
    lines = [re.sub(r"(^|\s)[#%].*", "", line) for line in text.split("\n")]
    lines = [line for line in lines if line.strip(' \t\x0c,;"')]
    separator = next((each for each in ";," if each in lines[0]), " ")
    rows = [
        [
            field
            for field in next(csv.reader([" ".join(line.split())], delimiter=separator, skipinitialspace=True))
            if field.strip()
        ]
        for line in lines
    ]
    assert len(set(map(len, rows))) == 1
    for row in rows:
        add(entries, *[*map(number, row), 1][: max(3, len(row))])
    return entries


def assert_same(matrix, entries):
    rows, columns, values = (each.tolist() for each in matrix.to_edges())
    found = {place: value for *place, value in zip(rows, columns, values, strict=True) for place in [tuple(place)]}
    places = sorted(found.keys() | entries.keys())
    np.testing.assert_allclose([found.get(p, 0) for p in places], [entries.get(p, 0) for p in places], rtol=1e-14)
