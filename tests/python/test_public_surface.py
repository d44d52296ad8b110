"""Public names, flags and JSON keys stay as they are."""

import re

import public_surface
from manual import PAGES


def test_nothing_is_gone_or_changed_and_all_that_is_new_is_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    now, kept = public_surface.surface(), public_surface.kept()
    assert sorted(kept - now) == [], "users rest on these"
    assert sorted(now - kept) == [], (
        "if these are to stay for good, run: python tests/python/public_surface.py"
    )


def test_the_manual_names_every_flag_and_variable():
    manual = "".join(page.read_text() for page in PAGES.values())
    lines = "\n".join(line for line in public_surface.kept() if line.startswith(("command", "variable")))
    names = set(re.findall(r"--[a-z-]+|STOKER_\w+", lines))
    assert len(names) > 100
    assert sorted(name for name in names if not re.search(rf"{name}(?![\w-])", manual)) == []
