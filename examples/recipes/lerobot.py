"""LeRobot's windows: each camera's recent frames and the coming actions, around every time step.

DATA is a folder in LeRobot's v3 layout, where one video holds many episodes. Needs pyarrow.
Run: python examples/recipes/lerobot.py DATA
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

import stoker as sk

FRAME_STEPS = np.array([-3, 0])
ACTION_STEPS = np.arange(8)


def read_columns(folder: Path, cameras: list[str], video_path: str) -> dict[str, Any]:
    """A row for each time step, with the file and the seconds that its episode has in each camera."""
    steps = pq.read_table(folder / "data").sort_by("index")
    episodes = pq.read_table(folder / "meta/episodes").sort_by("episode_index").to_pydict()
    episode = np.searchsorted(episodes["episode_index"], steps["episode_index"])
    columns = {
        "episode": episode,
        "timestamp": steps["timestamp"],
        "action": np.stack(steps["action"].to_numpy()),
    }
    for camera in cameras:
        own = f"videos/{camera}"
        files = zip(episodes[f"{own}/chunk_index"], episodes[f"{own}/file_index"], strict=True)
        paths = [video_path.format(video_key=camera, chunk_index=c, file_index=f) for c, f in files]
        columns[camera] = np.array(paths, object)[episode]
        columns[f"{camera}.from"] = np.array(episodes[f"{own}/from_timestamp"])[episode]
        columns[f"{camera}.to"] = np.array(episodes[f"{own}/to_timestamp"])[episode]
    return columns


def make_loader(folder: Path, batch_size: int = 32) -> sk.Loader:
    """Windows are clamped to the episode. The masks are `info[camera].padded` and `action_is_pad`."""
    about = json.loads((folder / "meta/info.json").read_text())
    cameras = [name for name, feature in about["features"].items() if feature["dtype"] == "video"]
    columns = read_columns(folder, cameras, about["video_path"])
    episode, actions = columns["episode"], columns.pop("action")

    def add_actions(sample: dict[str, Any], ctx: sk.Context) -> None:
        first, end = np.searchsorted(episode, [episode[ctx.index], episode[ctx.index] + 1])
        wanted = ctx.index + ACTION_STEPS
        rows = wanted.clip(first, end - 1)
        sample["action"], sample["action_is_pad"] = actions[rows], rows != wanted

    frames = sk.At(times=sk.Col("timestamp"), offsets=FRAME_STEPS / about["fps"], tolerance=1e-4)
    fields = {c: sk.Video(c, frames, start=sk.Col(f"{c}.from"), end=sk.Col(f"{c}.to")) for c in cameras}
    data = sk.open(columns, root=folder)
    return sk.Loader(data, fields, batch_size=batch_size, shuffle=True, map=add_actions, framework="torch")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    for batch in make_loader(parser.parse_args().data):
        print({name: list(value.shape) for name, value in batch.items()})


if __name__ == "__main__":
    main()
