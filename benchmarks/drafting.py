"""How many of twenty descriptions `stoker draft` turns into a valid pipeline, and into the right one.

With --endpoint it asks that server. Without, it serves a SmolLM2 model with llama.cpp, as the slow tests do.
"""

import argparse
import contextlib
import dataclasses
import io
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import yaml

import stoker as sk
from stoker import cli
from stoker._pipeline.file import PipelineFile

CASES: list[dict[str, Any]] = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text())


def make_data(folder: Path) -> None:
    """Each filter of the cases keeps some rows and drops others."""
    videos = [
        (1, "320x240"),
        (2.5, "480x360"),
        (4, "320x240"),
        (1.5, "480x360"),
        (5, "640x360"),
        (2.5, "320x240"),
    ]
    for number, (seconds, size) in enumerate(videos):
        source = ["-f", "lavfi", "-i", f"color=gray:s={size}:r=24:d={seconds}", "-preset", "ultrafast"]
        subprocess.run(["ffmpeg", "-nostdin", "-v", "error", *source, folder / f"{number}.mp4"], check=True)
    lines = ["path,class,split,score"]
    for row in range(30):
        kind = ("run", "run", "run", "jump", "swim")[row % 5]
        lines.append(f"{row % 6}.mp4,{kind},{'train' if row % 4 else 'val'},{(row * 7 % 30 + 0.5) / 30:.3f}")
    (folder / "clips.csv").write_text("\n".join(lines))


def answers(case: dict[str, Any], folder: Path) -> list[PipelineFile]:
    def choices(key: str) -> list[Any]:
        return case[key]["any"] if "any" in case[key] else [case[key]]

    video = {"type": "Video", "column": "path"} | {
        k: case[k] for k in ("dtype", "mean", "std", "layout") if k in case
    }
    whole = {"version": 1, "data": "clips.csv", "filter": case.get("rows", []), "pack": case.get("pack", {})}
    fields = [
        video | {"frames": frames, "ops": ops} for frames in choices("frames") for ops in choices("ops")
    ]
    return [
        PipelineFile(json.dumps(whole | {"fields": {"v": v}}).encode(), folder / "a.yaml") for v in fields
    ]


def _plain(spec: Any, *silent: str) -> Any:
    """A square is the same however it is written."""
    values = {name: own for name, own in dataclasses.asdict(spec).items() if name not in silent}
    if isinstance(values.get("size"), int):
        values["size"] = (values["size"],) * 2
    return type(spec), values


def faults(draft: PipelineFile, case: dict[str, Any], folder: Path) -> list[str]:
    """In what the draft differs from the case's answer."""
    media = [field for field in draft.fields.values() if not isinstance(field, str)]
    if len(media) != 1 or not isinstance(video := media[0], sk.Video):
        return ["fields"]
    files = answers(case, folder)
    wanted: list[Any] = [file.fields["v"] for file in files]
    order = draft.option("order")
    silent = ["at"] * (case["frames"].get("type") == "Clip" and "at" not in case["frames"])
    unsaid = ["frames", "ops", *(key for key in ("dtype", "mean", "std") if "dtype" not in case)]
    shuffled = draft.option("shuffle") or order is not None
    skips = draft.option("on_error") != "raise" or any(condition.probe for condition in draft.filter)
    verdicts = {
        "frames": isinstance(video.frames, sk.Clip | sk.Segments | sk.Uniform)
        and any(_plain(video.frames, *silent) == _plain(own.frames, *silent) for own in wanted),
        "ops": any(list(map(_plain, video.ops)) == list(map(_plain, own.ops)) for own in wanted),
        "output": _plain(video, *unsaid) == _plain(wanted[0], *unsaid),
        "rows": draft.data().fingerprint == files[0].data().fingerprint,
        "order": not isinstance(order, sk.Buckets)
        and getattr(order, "weights", None) is getattr(order, "epoch_size", None) is None
        and getattr(order, "balance", None) == ("class" if case.get("balanced") else None)
        and case.get("shuffled", shuffled) == shuffled,
        "batch_size": draft.option("batch_size") == case.get("batch_size", draft.option("batch_size")),
        "bad files": case.get("skips_bad_files", skips) == skips,
        "pack": draft.pack == files[0].pack,
    }
    return [name for name, is_right in verdicts.items() if not is_right]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--endpoint")
    parser.add_argument("--max-tokens", default="300")
    arguments = parser.parse_args()
    first = valid = right = 0
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        make_data(folder)
        if not arguments.endpoint:
            sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
            from model_server import serving

            arguments.endpoint = stack.enter_context(serving(arguments.model, folder / "server.log"))
        options = [
            "--endpoint",
            arguments.endpoint,
            "--model",
            arguments.model,
            "--timeout",
            "1800",
            "--json",
        ]
        options += ["--max-tokens", arguments.max_tokens, "--data", str(folder / "clips.csv")]
        for number, case in enumerate(CASES, 1):
            path = folder / f"{number}.yaml"
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                cli.main(["draft", case["description"], "--output", str(path), *options])
            if not printed.getvalue():
                sys.exit("the server failed, so there are no figures")
            attempts = json.loads(printed.getvalue())["attempts"]
            wrong = faults(PipelineFile.read(path), case, folder) if path.exists() else None
            valid += wrong is not None
            first += wrong is not None and len(attempts) == 1
            right += wrong == []
            verdict = "invalid" if wrong is None else f"wrong {', '.join(wrong)}" if wrong else "right"
            print(f"{number:2}. {verdict}, attempts {len(attempts)}: {case['description']}")
            print(f"    {attempts[-1]['error'] or ' '.join(attempts[-1]['answer'].split())}", flush=True)
    print(
        f"{arguments.model}: of {len(CASES)}, {valid} valid ({first} at the first attempt) and {right} right"
    )


if __name__ == "__main__":
    main()
