"""Clashes of names that compile and link without a word. The search relies on clang-format."""

import itertools
import re
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCES = {
    path.relative_to(ROOT): path.read_text()
    for folder in ("include", "src", "python/bindings", "tests/cpp")
    for path in sorted((ROOT / folder).rglob("*"))
    if path.suffix in (".h", ".cpp")
}
TYPE = r"(?:class|struct|union|enum class|enum) ([\w:]+)(?: [^;]*)? \{"
FUNCTION = r"[\w\[][^(=]*?[ &*](\w+)\("


def declared(pattern, source):
    """Each name with its namespaces, of which an unnamed one is empty."""
    namespaces = []
    for line in source.splitlines():
        if opened := re.fullmatch(r"namespace ?([\w:]*) \{", line):
            namespaces.append(opened[1])
        elif line.startswith("}  // namespace"):
            namespaces.pop()
        elif found := re.match(pattern, line):
            yield [*namespaces, found[1]]


def shared_types(source):
    return ["::".join(name) for name in declared(TYPE, source) if all(name)]


def captured_calls(sources):
    """Where a folder is one unit, one file's private function would overload or hide what another calls."""
    functions = {path: list(declared(FUNCTION, source)) for path, source in sources.items()}
    shared = {name[-1] for names in functions.values() for name in names if all(name)}
    private = {path: {name[-1] for name in names if not all(name)} for path, names in functions.items()}
    # Its private functions lie in a namespace for each instruction set.
    units = [path for path in sources if path.suffix == ".cpp" and path.stem != "kernel_simd"]
    return [
        f"{name} of {owner} in {caller.name}"
        for owner, caller in itertools.permutations(units, 2)
        if owner.parent == caller.parent
        for name in private[owner] & (shared | private[caller])
        if re.search(rf"(?<![\w.>:]){name}\(", sources[caller])
    ]


def test_the_search_sees_what_other_files_can():
    source = "namespace a {\nnamespace {\nclass B {\n}  // namespace\nclass C;\nstruct D final : E {\n"
    assert shared_types(source) == ["a::D"]


def test_the_search_sees_a_hidden_function():
    sources = {
        Path("x/f.h"): "int f(long);\n",
        Path("x/a.cpp"): "namespace {\nint f(int) {\n",
        Path("x/b.cpp"): "  f(1);\n",
        Path("x/c.cpp"): "  other.f(1);\n",
        Path("y/d.cpp"): "  f(1);\n",
    }
    assert captured_calls(sources) == ["f of x/a.cpp in b.cpp"]


def test_no_two_types_share_a_name():
    """They would share their inline functions."""
    places = defaultdict(list)
    for path, source in SOURCES.items():
        for name in shared_types(source):
            places[name].append(str(path))
    assert len(places) > 100
    assert {name: files for name, files in places.items() if len(files) > 1} == {}


def test_no_private_function_takes_the_calls_of_a_neighbour():
    assert captured_calls(SOURCES) == []
