"""What the lines up to an edge list's first edge say: its separator, its header, and whether it is undirected."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from autotune_lib.matrix.readers import attributes, edge_columns
from autotune_lib.matrix.readers.blocks import MAX_HEAD_LINES, MAX_LINE
from autotune_lib.matrix.readers.edge_columns import Columns, Roles, Unclear

# A spreadsheet's #N/A, #REF! or ##### is a cell, and so is the % of "15 %".
COMMENT = r"(?:#(?!N/A|[A-Z/0]+[!?]|#+[,;\t])|%(?=[ \t]*[^\s,;])|^%)"
EMPTY = ' \t\n,;|"'  # a spreadsheet writes an empty row as its separators
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_RULE = re.compile(r"[\s,;]*[-=*_]{3,}[-=*_\s,;]*")
_MOST_TITLES = 20
_UNDIRECTED = r"\b(?:undirected|symmetric(?:al)?)\b"
_HEDGE = r"\b(?:not?|non|directed|from|was|were|if|or|convert\w*|mak(?:e|ing)|version|see|use|can|should|must)\b"
_DESCRIBES_IT = (
    rf"(?:[^\w\s]|\b(?:an?|is|are|simple|connected|(?:un)?weighted))\s*{_UNDIRECTED}"
    rf"|{_UNDIRECTED}(?:\W*$|[\w\s,]*\b(?:graph|network|edge|matrix|adjacency))"
)
KONECT = re.compile(r"\s*%[ \t]*(?:sym|asym|bip)[ \t]+(\w+)[\s,;]*$", re.IGNORECASE | re.MULTILINE)
# The second word of KONECT's first line, and whether it lets an edge repeat.
_KONECT_WEIGHTS = {
    **dict.fromkeys(("unweighted", "posweighted", "signed", "weighted"), False),
    **dict.fromkeys(("positive", "multisigned", "multiweighted", "multiposweighted", "dynamic"), True),
}
_YES, _NO = r"\W{0,4}(?:true|yes|1)\b", r"\W{0,4}(?:false|no|0)\b"


def without_comments(text: str) -> str:
    """Removes comments, but keeps the line breaks and the text of quoted fields."""
    return re.sub(rf'("[^"\n]*")|(?:^|(?<=[ \t])){COMMENT}.*', r"\1", text, flags=re.MULTILINE)


def fields_of(line: str, separator: str | None) -> list[str]:
    """Splits a line into fields. A `separator` of None stands for any run of spaces and tabs."""
    line = line if separator else line.replace("\t", " ").strip()
    return [each.strip() for each in next(csv.reader([line], delimiter=separator or " ", skipinitialspace=True), [])]


@dataclass
class EdgeLayout:
    first_line: int = 1  # the number of the first edge's line
    first_edge: str = ""
    separator: str | None = None
    names: list[str] | None = None
    titles: list[str] = field(default_factory=list)
    comments: list[str] = field(default_factory=list)

    @property
    def konect_weights(self) -> str:
        """What KONECT's first line says of the weights, or nothing for any other file."""
        found = (line[1].lower() for line in map(KONECT.match, self.comments) if line)
        return next((word for word in found if word in _KONECT_WEIGHTS), "")

    @property
    def is_multigraph(self) -> bool:
        return _KONECT_WEIGHTS.get(self.konect_weights, False)

    @property
    def says_it_has_edges(self) -> bool:
        """Whether the header, a comment or the form of the lines shows that the file is an edge list."""
        if self.konect_weights or attributes.has_attributes(self.first_edge):
            return True
        if self.names:
            return edge_columns.names_both_ends(self.names)
        return any(re.search(r"directed graph|FromNodeId", line, re.IGNORECASE) for line in self.comments)

    @property
    def fields(self) -> list[str]:
        return fields_of(without_comments(self.first_edge).rstrip("\n"), self.separator)

    @property
    def description(self) -> str:
        if self.names:
            return f"Its columns are {', '.join(map(repr, self.names))[:500]}"
        return f"Its first edge has {len(self.fields)} columns, {', '.join(map(repr, self.fields))[:500]}"

    @property
    def may_have_row_names(self) -> bool:
        """Whether the first column may be R's row names. R's header omits them, so it looks like a short title."""
        return not self.names and any(len(each.split()) == len(self.fields) - 1 for each in self.titles[-1:])

    def roles(self, columns: Columns | None) -> Roles:
        count = len(self.fields)
        if self.names and len(self.names) != count:
            if columns is not None and not any(isinstance(each, str) for each in columns):
                return edge_columns.chosen(columns, None, count)
            raise Unclear(f"line {self.first_line} has {count} fields, but its header has {len(self.names)}")
        if columns is not None:
            return edge_columns.chosen(columns, self.names, count)
        if self.names:
            return edge_columns.by_name(self.names, may_be_a_title=self.separator is None)
        if self.konect_weights and count <= 4 and all(self.fields):  # its fourth column holds times
            return Roles((0, 1, 2)[:count], 3 if count == 4 else 2)
        roles = edge_columns.by_place([place for place, each in enumerate(self.fields) if each])
        for line in (*self.comments, *self.titles):
            _check_not_a_header(line, len(roles.places))
        return roles

    def check_comments(self, roles: Roles) -> None:
        """Refuses a comment that may be an edge, as a line that begins with # can be if column 0 holds labels."""
        for line in self.comments if self.separator and 0 not in roles.places else ():
            own = fields_of(line.rstrip("\n"), self.separator)
            if len(own) == len(self.fields) and all(_NUMBER.fullmatch(own[place]) for place in roles.places):
                raise ValueError(f"{line.strip()[:80]!r} may be a comment or an edge: remove the line, or its #")

    def is_undirected(self) -> bool:
        """Whether KONECT's or SNAP's first line, or another comment or title, clearly calls the graph undirected."""
        lines = [line.strip(EMPTY + "#%").lower() for line in (*self.comments, *self.titles)]
        plain = {said for line in lines if (said := _says_undirected(line)) is not None}
        mentions = [line for line in lines if re.search(_UNDIRECTED, line)]
        hedged = [line for line in mentions if re.search(_HEDGE, line) or not re.search(_DESCRIBES_IT, line)]
        if len(plain) > 1 or (hedged and not plain):
            raise ValueError(
                "its comments leave open whether it is undirected: "
                "begin it with `# Directed` or `# Undirected`, and remove any line that says the opposite"
            )
        return plain.pop() if plain else bool(mentions)


def _says_undirected(line: str) -> bool | None:
    if re.search(rf"\b(?:not |non-?)(?:an? )?(?:undirected|symmetric)|{_UNDIRECTED}{_NO}|\bdirected{_YES}", line):
        return False
    if re.search(rf"^(?:sym\b|{_UNDIRECTED})|\bdirected{_NO}|\bnot directed\b", line):
        return True
    return False if re.match(r"(asym|bip|directed)\b", line) else None


def _check_not_a_header(line: str, count: int) -> None:
    """Raises `Unclear` if a comment or title reads as a header with other columns than source, target and weight."""
    text = line.strip(EMPTY + "#%").rpartition(":")[2].strip()
    names = [name.strip(' "') for name in re.split(r"[,;\t|]" if re.search(r"[,;\t|]", text) else " +", text)]
    known = [name.lower() for name in edge_columns.known_names(names)]
    if not known or known in (["from"], ["to"]) or any(map(_NUMBER.fullmatch, names)) or len(names) != count:
        return
    try:
        is_usual = edge_columns.by_name(names, may_be_a_title=False).places == tuple(range(count))
    except Unclear:
        is_usual = False
    if not is_usual:
        raise Unclear(f"{line.strip()[:200]!r} reads as a header with other columns than source, target and weight")


def _separators(line: str, text: str) -> list[str | None]:
    """The separators that split `text`, the line without its comment, into two or more numbers, likeliest first."""
    if attributes.has_attributes(line):
        return [None]
    present: list[str | None] = [*(each for each in ";\t,|" if each in text), None]
    return [each for each in present if sum(bool(_NUMBER.fullmatch(f)) for f in fields_of(text, each)) >= 2]


def read_layout(lines: Iterator[str]) -> EdgeLayout:
    """Reads up to and including the first line with two numbers, which is the first edge."""
    layout, size, plain = EdgeLayout(), 0, list[str]()
    for number, line in enumerate(lines, 1):
        if "\0" in line:
            raise ValueError("it is not UTF-8 text")
        if (size := size + len(line)) >= MAX_LINE or number > MAX_HEAD_LINES:
            raise ValueError(f"it has no edge within the limit of {MAX_LINE:,} characters or {MAX_HEAD_LINES:,} lines")
        if not line.strip(EMPTY):
            continue
        if not (text := without_comments(line).rstrip("\n")).strip(EMPTY) or re.match(rf'"{COMMENT}', text):
            layout.comments.append(line)
        elif separators := _separators(line, text):
            layout.first_line, layout.first_edge, layout.separator = number, line, separators[0]
            if layout.konect_weights and None in separators:
                layout.separator = None  # KONECT mixes spaces and tabs
            _take_header(layout, plain, separators)
            return layout
        elif len(plain := [*plain, text]) > _MOST_TITLES:
            break
    found = f": {plain[-1][:80]!r} is none. Nodes must be numbers" if len(plain) > 1 else ""
    raise ValueError(f"it has no edge{found}")


def _take_header(layout: EdgeLayout, lines: list[str], separators: list[str | None]) -> None:
    """Takes the last of `lines` as the header, unless it is clearly a title. Refuses what may be a malformed edge."""
    for line in lines:
        if not (_is_of_words(line) or _RULE.fullmatch(line)) or _may_be_a_bad_edge(line, layout):
            raise ValueError(
                f"{line[:80]!r} is no edge and no header. Nodes must be numbers, and comments begin with #"
            )
    names = fields_of(lines[-1], layout.separator) if lines else []
    if layout.separator == "\t" and None in separators and len(names) != len(layout.fields):
        layout.separator = None  # tabs that only align the columns, or that stand for spaces
        names = fields_of(lines[-1], None) if lines else []
    filled = [name for name in names if name]
    known = [name for name in edge_columns.known_names(names) if name.lower() not in ("from", "to")]
    if layout.separator:
        is_header = len(filled) > 1 and (len(names) >= len(layout.fields) - 1 or bool(known))
    else:
        is_named = (
            (len(names) == 1 + (len(layout.fields) > 2) and '"' in "".join(lines[-1:]))
            or len(known) > 1
            or {"from", "to"} == {n.lower() for n in names}
        )
        is_header = len(names) > 1 and (len(names) == len(layout.fields) or is_named)
    layout.names, layout.titles = (names, lines[:-1]) if is_header else (None, lines)
    if layout.names and any(
        len(edge_columns.known_names(fields_of(each, layout.separator))) > 1 for each in layout.titles
    ):
        raise ValueError("it has more than one line of column names: keep one, or put a # before the others")


def _is_of_words(line: str) -> bool:
    """Whether the line is text. One that begins with a number, such as `2024 road network`, needs two real words."""
    starts = re.findall(r'(?:^|(?<=[\s,;|"(]))[^\W\d_]+', line)
    return sum(len(each) > 2 for each in starts) > 1 if re.match(r'[\s,;|"]*[-+.]*\d', line) else bool(starts)


def _may_be_a_bad_edge(line: str, layout: EdgeLayout) -> bool:
    """Whether the line may be a malformed edge: it has as many fields, and a number or missing value for a node."""
    own, usual = fields_of(line, layout.separator), layout.fields
    ends = [mine for mine, theirs in zip(own, usual, strict=False) if theirs][:2]
    is_cell = re.compile(rf"{_NUMBER.pattern}|#.*|n/?a|nan|null|none", re.IGNORECASE).fullmatch
    return len(own) == len(usual) and any(map(is_cell, ends))
