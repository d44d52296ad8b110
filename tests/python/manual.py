"""The manual's pages, and the code samples on them."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


class Sample(NamedTuple):
    place: str
    language: str
    code: str

    @property
    def file_name(self):
        """A first line such as `# train.py` makes it a file, which later samples may use."""
        found = re.match(r"# (\w+\.(?:py|yaml))\n", self.code)
        return found and found[1]


def samples_of(page):
    text = PAGES[page].read_text()
    return [
        Sample(f"{page}:{text.count(chr(10), 0, found.start()) + 1}", found[1], found[2])
        for found in FENCE.finditer(text)
    ]


def prose_of(page):
    return FENCE.sub("", page.read_text())
