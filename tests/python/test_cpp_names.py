"""Two classes of one name link without a word, and then share their inline functions."""

import re
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[2]


def shared_types(source):
    """The full names of the types that it defines outside unnamed namespaces. It relies on clang-format."""
    namespaces = []
    for line in source.splitlines():
        if opened := re.fullmatch(r"namespace ?([\w:]*) \{", line):
            namespaces.append(opened[1])
        elif line.startswith("}  // namespace"):
            namespaces.pop()
        elif (
            found := re.match(r"(?:class|struct|union|enum class|enum) ([\w:]+)(?: [^;]*)? \{", line)
        ) and all(namespaces):
            yield "::".join([*namespaces, found[1]])


def test_the_search_sees_what_other_files_can():
    source = "namespace a {\nnamespace {\nclass B {\n}  // namespace\nclass C;\nstruct D final : E {\n"
    assert list(shared_types(source)) == ["a::D"]


def test_no_two_types_share_a_name():
    places = defaultdict(list)
    for folder in ("include", "src", "python/bindings", "tests/cpp"):
        for path in sorted((ROOT / folder).rglob("*")):
            for name in shared_types(path.read_text()) if path.suffix in (".h", ".cpp") else ():
                places[name].append(str(path.relative_to(ROOT)))
    assert len(places) > 100
    assert {name: files for name, files in places.items() if len(files) > 1} == {}
