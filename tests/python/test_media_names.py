"""Python's idea of which names are media, held against C++'s."""

import re
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from stoker._media_names import MEDIA_NAME, SUFFIXES, kind_of_column, kind_of_file


def test_the_suffixes_are_those_of_the_folder_reader():
    source = (Path(__file__).parents[2] / "src/dataset/media_names.cpp").read_text()
    native = {
        suffix: "video" if kind == "Gif" else kind.lower()
        for kind, listed in re.findall(r"add\(MediaKind::k(\w+),\s*\{(.*?)\}", source, re.DOTALL)
        for suffix in re.findall(r'"(\w+)"', listed)
    }
    assert set(native) == {suffix for suffixes in SUFFIXES.values() for suffix in suffixes}
    assert {suffix: kind_of_file(f"a/1.{suffix.upper()}") for suffix in native} == native


def test_numbers_and_times_are_no_media():
    names = ["29.264", "clip29.264", "1.mp4", "mp4"]
    assert list(map(kind_of_file, names)) == [None, "video", "video", None]
    assert pc.match_substring_regex(pa.array(names), MEDIA_NAME).to_pylist() == [False, True, True, False]
    assert list(map(kind_of_column, ["ts", "left.m4v", "image_bytes"])) == [None, "video", "image"]
    assert kind_of_file("https://host/a.wav?signature=b.c") == "audio"
