"""The manual holds together: its links, the names that it uses, and its API reference."""

import re

import api_reference
import pytest
from manual import PAGES, ROOT, prose_of


def anchors_of(page):
    """As GitHub makes them from headings."""
    anchors = []
    for heading in re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE):
        anchor = re.sub(r"\]\(.*?\)|[^\w\- ]", "", heading.lower()).replace(" ", "-")
        repeats = sum(bool(re.fullmatch(rf"{anchor}(-\d+)?", other)) for other in anchors)
        anchors.append(f"{anchor}-{repeats}" if repeats else anchor)
    return anchors


def links_of(page):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose_of(page)) if "://" not in link]


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


def test_every_link_leads_somewhere():
    links = [(page, link) for page in PAGES.values() for link in links_of(page)]
    assert len(links) > 200 and not leads_somewhere(PAGES["README.md"], "docs/loader.md#nowhere")
    assert [f"{page.name}: {link}" for page, link in links if not leads_somewhere(page, link)] == []


def test_the_readme_lists_every_page():
    table = PAGES["README.md"].read_text().partition("## Manual")[2]
    assert [name for name in PAGES if f"(docs/{name})" not in table] == ["README.md"]


def test_the_source_names_no_page_that_is_gone():
    named = {
        (name, str(path.relative_to(ROOT)))
        for folder in ("benchmarks", "examples", "include", "python", "src", "tests")
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".h", ".cpp", ".py", ".sh")
        for name in re.findall(r"docs/([\w-]+\.md)", path.read_text())
    }
    assert len(named) > 20
    assert [(name, place) for name, place in named if name not in PAGES] == []


@pytest.mark.parametrize("prefix", ["sk", "loader", "data"])
def test_the_names_in_its_text_exist(prefix):
    import stoker as sk

    owner = {"sk": sk, "loader": sk.Loader, "data": sk.Dataset}[prefix]
    used = {
        (name, page)
        for page, path in PAGES.items()
        for name in re.findall(rf"`{prefix}\.(\w+)", prose_of(path))
    }
    assert len(used) > 5
    assert [(name, page) for name, page in used if not hasattr(owner, name)] == []


def test_the_api_reference_is_current():
    assert api_reference.PAGE.read_text() == api_reference.page(), (
        "run: python tests/python/public_surface.py"
    )


def test_the_api_reference_has_every_public_name():
    public = {
        f"{module}.{name}".removeprefix("stoker.")
        for module in api_reference.MODULES
        if "decord" not in module
        for name in __import__(module, fromlist=["__all__"]).__all__
    }
    assert sorted(api_reference.names()) == sorted(public - {"__version__"})
