"""Which columns an edge list's edges come from. `/` separates lines here."""

import gzip
from pathlib import Path

import pytest

import autotune_lib as at
from autotune_lib.matrix.readers import is_matrix_file

BOTH_WAYS = {(0, 1): 1, (1, 0): 1}


def edges(text, name="g.csv", **settings):
    Path(name).write_text(text.replace(" / ", "\n") + "\n")
    return {
        (i, j): value for i, j, value in zip(*(a.tolist() for a in at.load(name, **settings).to_edges()), strict=True)
    }


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ('Source,Target,Label,Year,Weight / 0,1,"red, dark",1999,0.5', {(0, 1): 0.5}),
        ('source,target,label,weight / 0,1, "a, ""b"" #3",2 / 1,2,,3', {(0, 1): 2, (1, 2): 3}),
        ("Unnamed: 0,source,target / 0,4,1", {(4, 1): 1}),
        (",a,b / 0,4,1", {(4, 1): 1}),
        ("row,source,target / 0,4,1", {(4, 1): 1}),
        ("id,u,v / 0,4,1", {(4, 1): 1}),
        ("id,source,target,weights / 7,0,1,2.5", {(0, 1): 2.5}),
        ("i,j,v / 0,1,2.5", {(0, 1): 2.5}),
        ("edge_weight;ToNodeId;FromNodeId / 3;1;0", {(0, 1): 3}),
        ("id_1,id_2 / 0,1", {(0, 1): 1}),
        ("user_id,item_id,rating / 0,1,4", {(0, 1): 4}),
        ("user,item,timestamp / 0,1,4", {(0, 1): 1}),
        ("source,target,cost / 0,1,4", {(0, 1): 4}),
        ("src,dst,ts / 0,1,1500000000", {(0, 1): 1}),
        ("label,source,target / a,0,1 / #b,1,2", {(0, 1): 1, (1, 2): 1}),
        ("My graph / 0 1 1.5", {(0, 1): 1.5}),
        ("Roads of Colorado, by length /  / 0 1 1.5", {(0, 1): 1.5}),
        ("My graph,, / ,, / to,from,weight / 0,1,1.5", {(1, 0): 1.5}),
        ("sep=; / 0;1;1.5", {(0, 1): 1.5}),
        (",0,1,, / ,1,2,,", {(0, 1): 1, (1, 2): 1}),
        ("source\t\ttarget / 0\t1", {(0, 1): 1}),
        ("# source,target,weight / 0,1,3", {(0, 1): 3}),
        ("# exported from Gephi / 0 1 3", {(0, 1): 3}),
        ("0 1 #first / 1 2", {(0, 1): 1, (1, 2): 1}),
        ("0,1,2 % first, really / % a note /   # another / 1,2,3", {(0, 1): 2, (1, 2): 3}),
        ("% sym unweighted / % 1 2 2 / 0 1", BOTH_WAYS),
        ("# Undirected graph: g.txt / 0 1", BOTH_WAYS),
        ("# Undirected graph / 0 1 / 1 0 / 2 2", BOTH_WAYS | {(2, 2): 1}),
        ("# Roads (undirected) / 0 1 2.5 / 2 0 4", {(0, 1): 2.5, (1, 0): 2.5, (0, 2): 4, (2, 0): 4}),
        ("# directed: false / 0 1", BOTH_WAYS),
        ("Source,Target,Type,Id / 0,1,Undirected,7 / 1,2,Directed,8", BOTH_WAYS | {(1, 2): 1}),
        ("% asym unweighted / 0 1", {(0, 1): 1}),
        ("# Directed graph: undirected.txt / 0 1", {(0, 1): 1}),
        ("# This matrix is not symmetric / 0 1", {(0, 1): 1}),
        ("# symmetric = 0 / 0 1", {(0, 1): 1}),
    ],
)
def test_plain_tables(text, wanted):
    assert edges(text) == wanted


@pytest.mark.parametrize(
    ("text", "columns", "wanted"),
    [
        ('"from" "to" "weight" / "1" 5 3 0.5', (1, 2, 3), {(5, 3): 0.5}),
        ('"V1" "V2" / "1" 5 3', (1, 2), {(5, 3): 1}),
        ("V1 V2 / 1 5 3", (1, 2), {(5, 3): 1}),
        ("# weight,source,target / 3,0,1", (1, 2, 0), {(0, 1): 3}),
        ("# target source / 0 1", (1, 0), {(1, 0): 1}),
        ("# user item timestamp / 0 1 77", (0, 1), {(0, 1): 1}),
        ("# id,source,target / 7,0,1", (1, 2), {(0, 1): 1}),
        ("Edges over time / 0 1 1.5", (0, 1, 2), {(0, 1): 1.5}),
        ("0 1 1082040961", (0, 1), {(0, 1): 1}),
        ("0 1 1 1234", (0, 1, 2), {(0, 1): 1}),
        ("id,source,target,cost / 7,0,1,2.5", ("source", "target", "cost"), {(0, 1): 2.5}),
        ("n,source,target / 7,0,1", ("Source", 2), {(0, 1): 1}),
        ("source,target,travel_time / 0,1,2", (0, 1, "travel_time"), {(0, 1): 2}),
        ("source,target,day / 0,1,2", (0, 1), {(0, 1): 1}),
        ("source,target,hours / 0,1,2", (0, 1, "hours"), {(0, 1): 2}),
        ("nodes edges / 2 1 / 0 1", (0, 1), {(2, 1): 1, (0, 1): 1}),
        ("source,target,weight,value / 0,1,2,3", (0, 1, "value"), {(0, 1): 3}),
        ("txn_id,sender,receiver / 7,0,1", ("sender", "receiver"), {(0, 1): 1}),
        ("index,a,b / 7,0,1", ("a", "b"), {(0, 1): 1}),
        ("weight,a,b / 7,0,1", ("a", "b", "weight"), {(0, 1): 7}),
        ("target,a / 0,1", (1, 0), {(1, 0): 1}),
        ("0,4,1 / 1,4,1 / 2,4,1 / 3,4,1 / 4,4,1", (1, 2), {(4, 1): 5}),
        ("3 2 / 0 1 / 1 2", (0, 1), {(3, 2): 1, (0, 1): 1, (1, 2): 1}),
        ("3 3 1 / 0 1 0.5", (0, 1, 2), {(3, 3): 1, (0, 1): 0.5}),
    ],
)
def test_an_unclear_table_is_refused_with_a_remedy_that_works(text, columns, wanted):
    with pytest.raises(ValueError, match=r"g\.csv cannot be read.*[Ii]ts .*columns.*at\.load\(path, columns="):
        edges(text)
    assert edges(text, columns=columns) == wanted


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('source,target,weight / 0,1,"1,500"', "line 2"),
        ("source,target,weight / 0,1,15%", "line 2"),
        ("source;target;weight / 0;1;15 %", "line 2"),
        ("source,target,weight / 0,1,1,500", "4 fields, but its header has 3"),
        ("source,target,label / 0,1,a /  / # note / 1,2", r"line 5.* 2 fields, and not 3"),
        ("source,target,weight / 0,1,2 / 1,2,", "line 3"),
        ("0,1 / #N/A,2", "line 2"),
        ("#REF!,2 / 0,1", "no edge and no header"),
        ("label,source,target / #a,0,1 / b,1,2", "may be a comment or an edge"),
        ("0,x / 0,1", "no edge and no header"),
        ("ann 1 / 0 1", "no edge and no header"),
        ("5 / 0 1", "no edge and no header"),
        ("4 2 / 0 1 0.5 / 1 2 0.5", "line 2"),
        ('source,target,label / 0,1,5" disk / 1,2,"a / 2,3,b"', "line 2.*quote"),
        ("0,1 / 1,limit", "line 2.*needs numbers"),
        ("0,1 / 1,quote", "line 2.*needs numbers"),
        ("to,from / source,target / 0,1", "more than one line of column names"),
        ("# Undirected / 0 1 2 / 1 0 3", r"\(0, 1\) comes to 2.0 and \(1, 0\) to 3.0"),
        ("# converted from an undirected graph / 0 1", "leave open whether it is undirected"),
        ("# use A + A.T to make it undirected / 0 1", "leave open whether it is undirected"),
        ("# citations; the undirected version is in cora_u.txt / 0 1", "leave open whether it is undirected"),
        ("# cora_u.txt has the undirected one / 0 1", "leave open whether it is undirected"),
        ("0,,1,1.5 / 2, 3,0,.5", "empty in its first line"),
        ("0 1 / 0.5 1", "the node 0.5"),
    ],
)
def test_a_spoilt_table_is_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        edges(text)


@pytest.mark.parametrize("columns", [("a", "x"), (0, 3), (0, -1), (0, "a"), (0,), "ab"])
def test_mistaken_columns(columns):
    with pytest.raises(ValueError, match="Its columns are 'a', 'b', 'c'"):
        edges("a,b,c / 0,1,2", columns=columns)


def test_columns_make_any_file_an_edge_list_but_one_of_another_kind():
    assert edges("% asym / 1 2 5 1999", "out.network", columns=(0, 1, 2)) == {(1, 2): 5}
    with pytest.raises(ValueError, match="only an edge list has `columns`"):
        edges("%%MatrixMarket matrix coordinate real general / 1 1 0", "a.mtx", columns=(0, 1))


@pytest.mark.parametrize("suffix", ["txt", "mtx", "smtx"])
@pytest.mark.parametrize("filler", [b"7", b"\n", b"% a\n"])
@pytest.mark.parametrize("has_a_start", [False, True])
def test_a_small_file_that_unpacks_without_end_is_refused_early(suffix, filler, has_a_start):
    starts = {"txt": b"0 1\n", "mtx": b"%%MatrixMarket matrix array real general\n1 2\n1\n", "smtx": b"1, 1, 1\n"}
    Path(name := f"a.{suffix}.gz").write_bytes(
        gzip.compress(starts[suffix] * has_a_start) + 3 * gzip.compress(filler * 2**22, 1) + b"never reached"
    )
    with pytest.raises(ValueError, match=r"limit|too long|could not convert|no banner"):
        at.load(name)


@pytest.mark.parametrize(
    ("text", "counts"),
    [("My graph\n\nsource,target\n0,1", True), ("Title\nmore\n0 1", True), ("Notes\nwe ran 3 jobs on 2 cards", False)],
)
def test_which_text_files_in_a_folder_count(text, counts):
    (path := Path("a.txt")).write_text(text)
    assert is_matrix_file(path) == counts
