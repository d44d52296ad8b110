"""Manifests as people save them read like the clean file, or say which line and option are at fault."""

import csv
import gzip
import io
import json
import math
import random
import tarfile

import pytest

import stoker as sk

TABLE = {
    "path": ["clips/a.mp4", "clips/my café.MOV", "clips/take:2.mp4"],
    "label": [0, 12, 3],
    "start": [1.5, 0.25, 20.0],
    "caption": ["A dog", "Two cats, 5 €; asleep", 'He said "hi"'],
}
PAIRS = {name: TABLE[name] for name in ("path", "label")}


def rows_of(table):
    return [list(table), *map(list, zip(*table.values(), strict=True))]


def as_csv(rows, **dialect):
    out = io.StringIO()
    csv.writer(out, lineterminator="\n", **dialect).writerows(rows)
    return out.getvalue()


ROWS = rows_of(TABLE)
CLEAN = as_csv(ROWS)
RECORDS = [dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]
JSON_LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


def table_of(data):
    return {name: data[name].tolist() for name in data.columns}


def assert_table(data, expected):
    # By repr, so that 1 and 1.0 differ and NaN equals itself.
    assert repr(table_of(data)) == repr(expected)


@pytest.fixture
def read(tmp_path):
    def read(content, name="train.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return sk.open(tmp_path / name, **options)

    return read


SAME_AS_CLEAN = {
    "clean": CLEAN,
    "semicolons": as_csv(ROWS, delimiter=";"),
    "tabs": as_csv(ROWS, delimiter="\t"),
    "pipes": as_csv(ROWS, delimiter="|"),
    "double colons": "".join("::".join(map(str, row)) + "\n" for row in ROWS),
    "spaces": "".join(" ".join(map(str, row)) + "\n" for row in ROWS),
    "spaces and quotes": as_csv(ROWS, delimiter=" "),
    "all quoted": as_csv(ROWS, quoting=csv.QUOTE_ALL),
    "sep line": "sep=~\n" + as_csv(ROWS, delimiter="~"),
    "sep line in quotes": '"sep=;"\n' + as_csv(ROWS, delimiter=";"),
    "padded": as_csv(ROWS, delimiter="|").replace("|", "\u00a0 | ").replace("\n", " \n"),
    "no last line end": CLEAN.rstrip(),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "trailing delimiters": CLEAN.replace("\n", ",,\n"),
    "title": "Clips of 2024/25\n\n" + CLEAN,
    "title from a spreadsheet": "Video,,,\nExported:,2024-05-01,,\nRows:,3,,\n,,,\n" + CLEAN,
    "title with another delimiter": "Training set, second try\n" + as_csv(ROWS, delimiter=";"),
    "title that names a folder": "sets/pets\n" + CLEAN,
    "group names above the header": "File,Truth,Time,Words\n" + CLEAN,
    "comments": "# made by split.py, seed 3\n# " + CLEAN,
    "code fence": f"```csv\n{CLEAN}```\n",
    "header in capitals": as_csv([["Path", "LABEL", "Start", "Caption"], *ROWS[1:]]),
    "two files joined": as_csv(ROWS[:2]) + as_csv([ROWS[0], *ROWS[2:]]),
    "decimal commas": as_csv(ROWS, delimiter=";").replace(".5", ",5").replace(".25", ",25").replace(".0", ""),
    "labels with a point": CLEAN.replace(",12,", ",12.0,"),
    "json lines": JSON_LINES,
    "json lines, escaped": "\n\n".join(map(json.dumps, RECORDS)),
    "json array": json.dumps(RECORDS, ensure_ascii=False),
    "json array, indented": json.dumps(RECORDS, indent=2),
    "json with spare commas": json.dumps(RECORDS).replace("}", ",}").replace("]", ",]"),
    "json objects, indented": "".join(json.dumps(record, indent=1) for record in RECORDS),
}


@pytest.mark.parametrize("form", SAME_AS_CLEAN)
def test_every_form_reads_like_the_clean_file_in_every_encoding(read, form):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"):
        for line_end in ("\n", "\r\n", "\r"):
            data = read(SAME_AS_CLEAN[form].replace("\n", line_end).encode(encoding))
            assert_table(data, TABLE)
            assert data.fingerprint == sk.open(TABLE).fingerprint


@pytest.mark.parametrize("delimiter", [",", ";", "\t", " ", "   ", "::", " , ", "|"])
@pytest.mark.parametrize("title", ["", "My training clips\n\n"])
def test_without_a_header_the_columns_are_path_and_label(read, delimiter, title):
    lines = [f"{path}{delimiter}{label}\n" for path, label in rows_of(PAIRS)[1:]]
    assert_table(read(title + "".join(lines)), PAIRS)
    assert_table(read(lines[1]), {"path": [PAIRS["path"][1]], "label": [12]})


def pairs(*cells):
    return {"path": list(cells[::2]), "label": list(cells[1::2])}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a, b.mp4 0\nc, d.mp4 1\n", pairs("a, b.mp4", 0, "c, d.mp4", 1)),
        ("take  1.mp4 0\n2 3.mp4 1\n", pairs("take  1.mp4", 0, "2 3.mp4", 1)),
        ("a b.mp4 playing guitar\nc.mp4 surfing\n", pairs("a b.mp4", "playing guitar", "c.mp4", "surfing")),
        ("a.mp4 stir, pour\nb.mp4 cut, fry\n", pairs("a.mp4", "stir, pour", "b.mp4", "cut, fry")),
        ("a.mp4::one, two\nb.mp4::three\n", pairs("a.mp4", "one, two", "b.mp4", "three")),
        ("a.mp4,video\nb.mp4,text\n", pairs("a.mp4", "video", "b.mp4", "text")),
        ("a.mp4 0\nb.mp4\t1\nc.mp4\t2\n", pairs("a.mp4", 0, "b.mp4", 1, "c.mp4", 2)),
        ("[raw] a.mp4 0\n#2.mp4 1\n", pairs("[raw] a.mp4", 0, "#2.mp4", 1)),
        ("frames/a 0\nframes/b c 1\n", pairs("frames/a", 0, "frames/b c", 1)),
        ("take_2 1\ntake 1 0\ntake 3 0\n", pairs("take_2", 1, "take 1", 0, "take 3", 0)),
        ("frames_a,0\nb.mp4,1\n", pairs("frames_a", 0, "b.mp4", 1)),
        ("frames_a,cat\nb.mp4,cat\n", pairs("frames_a", "cat", "b.mp4", "cat")),
        ("0001;4\n0002;5\n", pairs("0001", 4, "0002", 5)),
        ("17 4\n18 5\n", pairs("17", 4, "18", 5)),
        ("0,1\na.mp4,4\n", pairs("a.mp4", 4)),
        ("C:\\clips\\a.mp4 4\n", pairs("C:\\clips\\a.mp4", 4)),
        ("path label\nmy clip.mp4 4\n", pairs("my clip.mp4", 4)),
        ("clip kind\nmy clip.mp4 4\n", {"clip": ["my clip.mp4"], "kind": [4]}),
        ("a.mp4 1\n# the hard ones\n# 2.mp4 2\n", pairs("a.mp4", 1, "# 2.mp4", 2)),
        ("path\na, b.mp4\nc, d.mp4\n", {"path": ["a, b.mp4", "c, d.mp4"]}),
        ("4,a.mp4\n5,b.mp4\n", {"label": [4, 5], "path": ["a.mp4", "b.mp4"]}),
        ("label path\n4 my clip.mp4\n", {"label": [4], "path": ["my clip.mp4"]}),
        ("a.mp4\nmy clip.mp4\nHello, world.mp4\n", {"path": ["a.mp4", "my clip.mp4", "Hello, world.mp4"]}),
        ("my clip.mp4\nmy film.mp4\n", {"path": ["my clip.mp4", "my film.mp4"]}),
        ("All clips\nPath\na b.mp4\n", {"path": ["a b.mp4"]}),
        ('["a.mp4", "b.mp4"]', {"path": ["a.mp4", "b.mp4"]}),
        ("clip,action\na.mp4,run\n", {"clip": ["a.mp4"], "action": ["run"]}),
        ("youtube,from\nabc,3\nxyz,4\n", {"youtube": ["abc", "xyz"], "from": [3, 4]}),
        (",path\n0,a.mp4\n", {"column_1": [0], "path": ["a.mp4"]}),
        ("file_name,n\na.mp4,1\n", {"path": ["a.mp4"], "file_name": ["a.mp4"], "n": [1]}),
        ("path,label\n", pairs()),
        ("path,fps\n,29.264\nb.mp4,30\n", {"path": ["", "b.mp4"], "fps": [29.264, 30.0]}),
    ],
)
def test_layouts(read, content, expected):
    assert_table(read(content), expected)


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        ('"one\r\n\r\ntwo"', "one\n\ntwo"),
        ('"Stop" he said', '"Stop" he said'),
        ('a 5" disk', 'a 5" disk'),
        (' "a, b" ', "a, b"),
        (r'"say \"hi\", then \"bye\""', 'say "hi", then "bye"'),
        ('"C:\\clips\\"', "C:\\clips\\"),
        ("奸吠 Жизнь 🐕", "奸吠 Жизнь 🐕"),
        ("NA", "NA"),
    ],
)
def test_quotes_and_text(read, cell, text):
    assert read(f"path,note\na.mp4,{cell}\nb.mp4,x\n")["note"].tolist() == [text, "x"]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "-2", "+3"], [1, -2, 3]),
        (["1", "2.5", "1e3", ".5"], [1.0, 2.5, 1000.0, 0.5]),
        (["1", "", "NaN", "#DIV/0!", "-inf"], [1.0, math.nan, math.nan, math.nan, -math.inf]),
        (["TRUE", "false"], [True, False]),
        (["true", ""], [1.0, math.nan]),
        (["1.250", "2.500"], [1.25, 2.5]),
        (["\uff11\uff0e\uff15", "2"], [1.5, 2.0]),
        (["0,125", "2,500"], [0.125, 2.5]),
        (["1,234.5", "2,000"], [1234.5, 2000.0]),
        (["1.234,5", "1\u00a0000"], [1234.5, 1000.0]),
        (["9007199254740993", "1"], [9007199254740993, 1]),
        (["9007199254740993", "1.5"], None),
        (["123456789012345678901234", "1"], None),
        (["007", "12"], None),
        (["12e45678", "1"], None),
        (["0x10", "1_000"], None),
        (["1,2,3", "4"], None),
        (["1 200", "3"], None),
        (["nan", "None"], None),
        (["", ""], None),
    ],
)
def test_columns_become_numbers_only_where_nothing_is_lost(read, cells, values):
    data = read("path\tvalue\n" + "".join(f"a.mp4\t{cell}\n" for cell in cells))
    assert repr(data["value"].tolist()) == repr(values or cells)


def test_one_column_settles_the_decimal_mark_of_another(read):
    assert read("path;a;b\nx.mp4;1,250;0,5\n")["a"].tolist() == [1.25]
    assert read("path;a;b\nx.mp4;1.250;0,5\n")["a"].tolist() == [1250]
    assert read("path;a;b\nx.mp4;1,250;0.5\n")["a"].tolist() == [1250]


@pytest.mark.parametrize(
    ("content", "line", "options", "expected"),
    [
        ("path;n\na;7\n\nb;1,250\n", 4, {"decimal": ","}, {"path": ["a", "b"], "n": [7.0, 1.25]}),
        ("path;n\na.mp4;1,250\n", 2, {"decimal": "."}, {"path": ["a.mp4"], "n": [1250]}),
        ("a.mp4;1.250\n", 1, {"decimal": ","}, pairs("a.mp4", 1250)),
        ("a.mp4\t980\nb.mp4\t1.250\n", 2, {"decimal": "."}, pairs("a.mp4", 980.0, "b.mp4", 1.25)),
        ("a.mp4\t3,7\n", 1, {"decimal": "."}, pairs("a.mp4", "3,7")),
        ("first,cat\nsecond,dog\n", 1, {"header": False}, pairs("first", "cat", "second", "dog")),
        ("\nclip,animal\nsecond,dog\n", 2, {"header": True}, {"clip": ["second"], "animal": ["dog"]}),
        ("a,cat\nb,dog\nc.mp4,owl\n", 1, {"header": False}, pairs("a", "cat", "b", "dog", "c.mp4", "owl")),
        ("intro\na.mp4\n", 1, {"header": False}, {"path": ["intro", "a.mp4"]}),
        ("a/b c 30 7\n", 1, {"names": ["path", "n", "label"]}, {"path": ["a/b c"], "n": [30], "label": [7]}),
        ("a.mp4 1 2\nb.mp4 3 4\n", 1, {"names": ["path", "label"]}, pairs("a.mp4", "1 2", "b.mp4", "3 4")),
        ("Hello, world.mp4\n", 1, {"format": "list"}, {"path": ["Hello, world.mp4"]}),
        ("cat,a.mp4\n", 1, {"names": ["label", "path"]}, {"label": ["cat"], "path": ["a.mp4"]}),
        ("path,x,x\na.mp4,1,2\n", 1, {"names": ["path", "x", "y"]}, {"path": ["a.mp4"], "x": [1], "y": [2]}),
    ],
)
def test_what_is_ambiguous_names_the_line_and_the_option(read, content, line, options, expected):
    with pytest.raises(sk.DataError, match=rf"train\.csv: line {line}: .*{next(iter(options))}="):
        read(content)
    assert_table(read(content, **options), expected)


def test_options_override_detection(read):
    expected = {"n": [1, 2], "clip": ["a b.mp4", "c.mp4"], "kind": ["big dog", "owl"]}
    assert_table(read("n clip kind\n1 a b.mp4 big dog\n2 c.mp4 owl\n", header=True), expected)
    assert_table(read("a.mp4<>1\n", delimiter="<>"), pairs("a.mp4", 1))
    assert_table(read("a.mp4,b\t1\n", format="tsv"), pairs("a.mp4,b", 1))
    assert_table(read("path,label\na.mp4,x\n", header=False), pairs("path", "label", "a.mp4", "x"))
    assert_table(read("a.mp4,1\nb.mp4,2\n", header=True), {"a.mp4": ["b.mp4"], "1": [2]})
    assert_table(read("a.mp4,1\n", "list.json", format="csv"), pairs("a.mp4", 1))


BAD = {
    "empty": ("", "is empty"),
    "blank": (" \n\r\n", "is empty"),
    "long row": ("path,text\na.mp4,x\nb.mp4,one, two\n", "line 3: .* 3 cells .* quotes"),
    "unquoted decimal comma": ("path,start\na.mp4,1,5\n", "line 2: .* 3 cells"),
    "short row": ("path,label\na.mp4,1\nb.mp4\n", "line 3: .* 1 cell "),
    "short row, path last": ("label,path\n1,a.mp4\nb.mp4\n", "line 3: .* 1 cell "),
    "no label after a spaced path": ("a.mp4 1\nb.mp4 2\nmy clip.mp4\n", "line 3: .* 1 cell "),
    "few labels": ("a.mp4,1\nb.mp4\nc.mp4\n", "line 2: .* 1 cell "),
    "few labels after spaces": ("a.mp4\nb.mp4 1\nc.mp4\n", "line 1: .* 1 cell "),
    "open quote": ('path,text\na.mp4,x\nb.mp4,"one\n', "line 3: .*quote"),
    "two stray quotes": ('path\ttext\na.mp4\t"one\nb.mp4\ttwo"\n', "line 2: .*quote"),
    "totals": ("path,label\na.mp4,1\nTotal,1\n", "line 3: .*totals"),
    "units": ("path,start\n,s\na.mp4,1\n", "line 2: .*units"),
    "cyrillic code page": ("path,text\na.mp4,Жизнь\n".encode("cp1251"), "line 2: .*save it as UTF-8"),
    "shift jis": ("path,text\na.mp4,犬が走る\n".encode("shift_jis"), "line 2: .*save it as UTF-8"),
    "cut utf-16": (CLEAN.encode("utf-16")[:-1], "line 4: .*cut off"),
    "noise": (random.Random(0).randbytes(5000), "not text"),
    "zeros": (bytes(5000), "not text"),
    "gzip": (gzip.compress(CLEAN.encode()), "compressed"),
    "tar": (tarfile.TarInfo("a.mp4").tobuf() + b"cut", "cut off"),
    "spreadsheet": (b"PK\x03\x04\x14\x00", "save it as CSV"),
    "parquet": (b"PAR1\x15\x04", "Parquet"),
    "web page": ("<!DOCTYPE html>\n<title>404</title>", "HTML"),
    "lfs pointer": ("version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
    "bad json": ('{"path": "a.mp4"}\n{"path":\n b}\n', "line 3: is not valid JSON"),
    "bad json far down": ('{"a": 1}\n' * 50_000 + '{"a" 1}', "line 50001: is not valid JSON"),
    "cut json line": (JSON_LINES[:-2], "line 3: .*cut off"),
    "cut json array": (json.dumps(RECORDS)[:-1], "line 1: .*cut off"),
    "json row that is no object": ('{"path": "a.mp4"}\n[1, 2]\n', "line 2: .*object"),
    "json key twice": ('{"path": "a.mp4", "path": "b.mp4"}', "line 1: .*'path' comes twice"),
    "rows inside a json object": (json.dumps({"videos": RECORDS}), "not a list of rows"),
    "json object of labels": ('{"a.mp4": 1, "b.mp4": 2}', "not a list of rows"),
    "long line": ("path,text\na.mp4," + "x" * (17 << 20), "line 2: .*limit of 16 MiB"),
    "long json row": ('{"a": 1}\n{"a": "' + "x" * (17 << 20) + '"}', "line 2: .*limit of 16 MiB"),
    "wide row": ("path,label\na.mp4" + ",1" * 5000, "line 2: .*limit of 4096"),
    "deep json": ('{"a": ' + "[" * 100_000, "line 1: .*limit of 64"),
    "many json keys": (json.dumps(dict.fromkeys(map(str, range(5000)), 0)), "line 1: .*limit of 4096"),
    "sparse json": (json.dumps(dict.fromkeys(map(str, range(4000)), 0)) + "{}" * 9000, "too few keys"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_manifest_names_the_file_and_the_cause(read, tmp_path, case):
    content, message = BAD[case]
    with pytest.raises(sk.DataError) as caught:
        read(content)
    assert caught.value.path == str(tmp_path / "train.csv")
    caught.match(rf"train\.csv: .*{message}")


def test_json_keeps_nested_values_and_fills_gaps(read):
    nested = [{"from": "hüman", "value": 'say "}"\\'}, {"t": [1, -2.5, None, True], "u": {}}, []]
    rows = [
        {"video": "a.mp4", "talk": nested, "score": math.nan, "id": "007"},
        {"score": -math.inf, "video": " b.mp4", "late": 3, "talk": None, "id": "8", "tags": "1,2"},
    ]
    table = table_of(read("// comment\n" + "\n".join(map(json.dumps, rows)), "train.jsonl"))
    talk = table.pop("talk")
    assert (json.loads(talk[0]), talk[1]) == (nested, "")
    assert repr(table) == repr(
        {
            "video": ["a.mp4", " b.mp4"],
            "score": [math.nan, -math.inf],
            "id": ["007", "8"],
            "late": [math.nan, 3.0],
            "tags": ["", "1,2"],
        }
    )


def test_a_json_array_on_one_line_may_pass_the_line_limit(read):
    rows = [{"path": f"{row}.mp4", "text": "é" * 999 + "€"} for row in range(9000)]
    data = read(json.dumps(rows, ensure_ascii=False), "train.json")
    assert table_of(data) == {name: [row[name] for row in rows] for name in ("path", "text")}


def test_other_names_keep_their_case_and_answer_to_any(read):
    data = read("Path,videoId,DURÉE\na.mp4,x,2\n")
    assert data.columns == ["path", "videoId", "DURÉE"]
    assert [data[name][0] for name in ("Path", "videoid", "durée")] == ["a.mp4", "x", 2]
    assert data.fingerprint == read("durée,videoid,path\n2,x,a.mp4\n").fingerprint
    assert_table(read("path,T,t\na.mp4,1,2\n"), {"path": ["a.mp4"], "T": [1], "t": [2]})


@pytest.mark.parametrize("seed", range(4))
def test_what_the_json_module_writes_comes_back(read, seed):
    rng = random.Random(seed)

    def words():
        return "".join(rng.choices('ab "\\/{]\n\té😀', k=rng.randrange(4)))

    rows = [{"a": words(), "deep": [{words(): words()}, rng.random()], "é": words()} for _ in range(20_000)]
    table = table_of(read(json.dumps(rows, ensure_ascii=seed % 2 == 0, indent=seed // 2 or None)))
    table["deep"] = list(map(json.loads, table["deep"]))
    assert table == {name: [row[name] for row in rows] for name in rows[0]}


@pytest.mark.parametrize("seed", range(8))
def test_what_the_csv_module_writes_comes_back(read, seed):
    rng = random.Random(seed)

    def words(letters):
        return "x" + "".join(rng.choices(letters, k=rng.randrange(12))) + "x"

    for count in [1, 2, 3, 5] * 10 + [20_000]:
        table = {
            "path": [words("ab ,;|:é/") + ".mp4" for _ in range(count)],
            "note": [words("ab ,;|:\t\n\"'\\é€😀") for _ in range(count)],
            "n": [rng.randrange(-9, 10**12) for _ in range(count)],
            "x": [rng.uniform(-1e6, 1e6) for _ in range(count)],
        }
        table = dict(rng.sample(sorted(table.items()), 4))
        text = as_csv(rows_of(table), delimiter=rng.choice(",;\t|"), quoting=rng.choice([0, 1, 2]))
        content = text.replace("\n", rng.choice(["\n", "\r\n"])).encode(rng.choice(["utf-8", "utf-16"]))
        assert table_of(read(content)) == table


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"format": "xlsx"}, ValueError),
        ({"delimiter": ""}, ValueError),
        ({"decimal": "comma"}, ValueError),
        ({"names": []}, ValueError),
        ({"names": ["a", "a"]}, ValueError),
        ({"format": "jsonl", "header": True}, ValueError),
        ({"names": "path"}, TypeError),
        ({"header": 0}, TypeError),
    ],
)
def test_wrong_options(read, options, error):
    with pytest.raises(error):
        read("a.mp4 1\n", **options)
