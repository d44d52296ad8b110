"""Running `stoker doctor`, and holding its findings against words."""

import dataclasses
import json
import os
import subprocess
import sys

import pytest
from system_trees import Tree

import stoker as sk
from stoker._doctor.machine import Machine


def doctor(*arguments, **environment):
    environment = os.environ | {"PYTHONPATH": os.path.dirname(sk.__path__[0])} | environment
    command = [sys.executable, "-m", "stoker", "doctor", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, env=environment)


def facts_of(*arguments, **environment):
    done = doctor(*arguments, "--json", **environment)
    facts = json.loads(done.stdout or pytest.fail(done.stderr))
    statuses = [finding["status"] for finding in facts["findings"].values()]
    assert done.returncode == ("fail" in statuses)
    for finding in facts["findings"].values():
        assert bool(finding["remedy"]) == (finding["status"] in ("warn", "fail", "unknown")), finding
    return facts


def assert_says(finding, status, *words):
    finding = finding if isinstance(finding, dict) else dataclasses.asdict(finding)
    assert finding["status"] == status, finding
    for word in words:
        assert word in f"{finding['summary']} {finding['remedy']}"


def small(tmp_path, **options):
    tree = Tree(tmp_path)
    tree.processors(4, **options)
    return tree


def machine_of(tree, data="/data", states=None, **facts):
    machine = Machine(str(tree.root), data=data, **facts)
    states = states or [0] * len(tree.gpus)
    gpus = [
        {"address": gpu["folder"][-12:], "performance_state": state}
        for gpu, state in zip(tree.gpus, states, strict=True)
    ]
    machine.nvml = {"gpus": gpus}
    return machine
