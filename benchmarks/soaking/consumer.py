"""A training program without a model. It saves now and then, and reports each batch as a line of JSON."""

import hashlib
import itertools
import json
import os
import socket
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import stoker as sk
from soaking.growth import reading

# Each makes the program go wrong in a way that the run must notice.
SABOTAGE = ("lose", "repeat", "pixel", "memory", "files", "crash", "hang")
_STEPS_BETWEEN_SAVES = 7


def loader_of(data: sk.Dataset, **options: Any) -> sk.Loader:
    video = sk.Video("path", sk.Clip(4, stride=2), [sk.RandomResizedCrop(32), sk.Flip()], dtype="float32")
    return sk.Loader(data, {"video": video}, batch_size=8, shuffle=True, on_error="skip", **options)


def contents(epoch: int, batch: sk.Batch) -> dict[str, Any]:
    checksum = hashlib.sha256(batch["video"].tobytes()).hexdigest()
    return {"epoch": epoch, "rows": batch.info.rows.tolist(), "checksum": checksum}


def _report(**facts: Any) -> None:
    os.write(sys.stdout.fileno(), f"{json.dumps(facts)}\n".encode())  # One write, so a kill cuts no line.


def batches(loader: sk.Loader) -> Iterator[tuple[int, sk.Batch]]:
    """Without end, and through outages."""
    for epoch in itertools.count(loader.epoch):
        rest = iter(loader)
        while True:
            try:
                yield epoch, next(rest)
            except StopIteration:
                break
            except sk.StorageError as error:
                _report(storage_error=str(error))
                time.sleep(0.5)


def consume(
    locations: list[str],
    storage: dict[str, Any],
    cache: dict[str, Any],
    memory: str,
    checkpoint: str,
    step_seconds: float,
    sabotage: str | None,
) -> None:
    loader = loader_of(sk.open(locations, storage=storage), cache=sk.Cache(**cache), memory=memory)
    step = 0  # Counted here, so that the loader's own idea of its place is put to the test.
    if os.path.exists(checkpoint):
        saved = json.loads(Path(checkpoint).read_text())
        loader.load_state_dict(saved["loader"])
        step = saved["step"]
    _report(resumed_at=step)
    stream, leaked, before = batches(loader), [], loader.state_dict()
    if sabotage == "lose" and step:
        next(stream)
    for epoch, batch in stream:
        if sabotage == "pixel" and step == 10:
            batch["video"].view("uint8").flat[0] ^= 1
        elif sabotage == "memory":
            leaked.append(b"x" * (1 << 20))
        elif sabotage == "files":
            leaked += [os.dup(1), *(socket.socket() for _ in range(4))]
        elif sabotage == "crash" and step == 10:
            sys.exit(1)
        elif sabotage == "hang" and step == 10:
            time.sleep(3600)
        _report(batch=contents(epoch, batch), reading=reading())
        step += 1
        if step % _STEPS_BETWEEN_SAVES == 0:
            state = before if sabotage == "repeat" else loader.state_dict()
            Path(f"{checkpoint}.new").write_text(json.dumps({"step": step, "loader": state}))
            os.replace(f"{checkpoint}.new", checkpoint)
        if sabotage == "repeat":
            before = loader.state_dict()
        time.sleep(step_seconds)


if __name__ == "__main__":
    consume(**json.loads(Path(sys.argv[1]).read_text()))
