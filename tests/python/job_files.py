"""Pipelines for the tests of `stoker job`, and the command itself."""

import json
from typing import NamedTuple

from stoker.cli import main

# Each means something to YAML, Python, a shell, Kubernetes or Argo.
AWKWARD = [
    *(
        "$(STOKER_JOB)",
        "$$(x) $HOME `id`",
        "{{workflow.name}}",
        "{{{= 1 }}}",
        "{",
        "a: b # c",
        "- x",
        "*a",
        "&a",
    ),
    *(
        "1e3",
        "0o17",
        "010",
        "1:30",
        "y",
        "N",
        "off",
        "null",
        "~",
        "",
        " ",
        "2026-01-01",
        "=",
        "<<",
        "-",
        "---",
    ),
    *(
        "it's",
        'say "x"',
        "'\"",
        '"""',
        "back\\n\\",
        "two\nlines\n",
        "\ttab",
        "\x1b[0m\x7f",
        "é 漢 🎞",
        "\x85\u2028\ufeff",
    ),
    "--",
]
AWKWARD_NAME = "a $(STOKER_JOB) {{workflow.name}} 'b\" \\ é: #c"
FIELDS = {
    "video": {"type": "Video", "column": "path", "frames": {"type": "Clip", "n": 2}, "dtype": "float32"},
    "label": "label",
}


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def facts(self):
        assert self.out, self.err
        return json.loads(self.out)


def command_for(capsys):
    def job(*arguments):
        capsys.readouterr()
        try:
            status = main(["job", *map(str, arguments)])
        except SystemExit as stop:
            status = stop.code
        return Ran(status, *capsys.readouterr())

    return job


def write_manifest(path, videos):
    path.write_text("path,label\n" + "".join(f"{video},{n % 3}\n" for n, video in enumerate(videos)))
    return path


def write_pipeline(path, data, **keys):
    path.write_text(
        json.dumps({"version": 1, "data": data, "fields": FIELDS, "batch_size": 2} | keys, default=str)
    )
    return path


def write_figures(path, cpu_ms=100, bytes_per_sample=1e6):
    """As `stoker bench --json` gives them, for batches of two."""
    figures = {"cpu_ms_per_sample": cpu_ms, "samples": 20, "batches": 10, "peak_memory_bytes": 2**29}
    path.write_text(json.dumps(figures | {"stats": {"bytes_per_sample": bytes_per_sample}}))
    return path


def of_kind(manifests, kind):
    (found,) = (one for one in manifests if one["kind"] == kind)
    return found
