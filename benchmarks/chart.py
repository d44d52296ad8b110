"""Draws the manual's chart from the JSON of race.py and look_ahead.py."""

import argparse
import json
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

BLUE, GREY = "#2a6fbb", "#777777"


def draw_ratios(axes: Axes, ratios: dict[str, float]) -> None:
    axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, color=BLUE)
    for row, ratio in enumerate(ratios.values()):
        axes.text(1.04 * max(ratio, 1), row, f"{ratio:.{2 if ratio < 10 else 1}f}", va="center")
    axes.axvline(1, color=GREY)
    axes.set(
        xscale="log", xlim=(0.8, 2 * max(ratios.values())), title="The best peer's CPU time over Stoker's"
    )
    axes.set_xticks([1, 2, 5, 10, 20, 50], ["1", "2", "5", "10", "20", "50"])
    axes.invert_yaxis()


def draw_epochs(axes: Axes, name: str, result: dict[str, Any]) -> None:
    epochs = range(1, len(result["ms_by_epoch"]) + 1)
    axes.plot(epochs, result["plain_ms_by_epoch"], color=GREY, label="No cache")
    axes.plot(epochs, result["ms_by_epoch"], color=BLUE, marker=".", label="Cache(epochs=8)")
    axes.set(ylim=(0, None), xlabel="Epoch", ylabel="CPU ms a sample", title=f"Look-ahead on {name}")
    axes.legend(frameon=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("look_ahead", type=Path)
    parser.add_argument("races", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "docs/benchmarks.svg")
    arguments = parser.parse_args()
    ahead = json.loads(arguments.look_ahead.read_text())
    ratios = {
        name: result["cpu"][result["best_peer"]]["ratio"]
        for race in arguments.races
        for name, result in json.loads(race.read_text())["workloads"].items()
    }
    ratios |= {f"{name}, look-ahead": result["peer_ratio"] for name, result in ahead.items()}

    plt.rc("svg", fonttype="none", hashsalt="stoker")
    plt.rc("axes.spines", top=False, right=False)
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    draw_ratios(left, dict(sorted(ratios.items(), key=lambda entry: entry[1])))
    draw_epochs(right, *next(iter(ahead.items())))
    figure.savefig(arguments.out, metadata={"Date": None} if arguments.out.suffix == ".svg" else None)


if __name__ == "__main__":
    main()
