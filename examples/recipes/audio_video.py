"""Two seconds of pictures from a random place in each video, with the sound of the same two seconds.

DATA is a folder or a manifest of videos that have sound. Their frame and sample rates may differ.
Run: python examples/recipes/audio_video.py DATA
"""

import argparse

import stoker as sk


def make_loader(data: sk.Dataset, batch_size: int = 4) -> sk.Loader:
    """`video` is uint8 [B, 16, 3, 224, 224], and `audio` is float32 [B, 1, 32000]."""
    ops: list[sk.Op] = [sk.Resize(short_side=256), sk.Crop(224, at="random"), sk.Flip()]
    fields: dict[str, sk.Field] = {
        "video": sk.Video("path", sk.Clip(16, fps=8), ops),
        "audio": sk.Audio("path", rate=16000, channels=1, like="video"),
    }
    # A video without sound is a DataError. Another row takes its place, and `loader.errors` names it.
    return sk.Loader(data, fields, batch_size=batch_size, shuffle=True, on_error="replace", framework="torch")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    loader = make_loader(sk.open(parser.parse_args().data))
    for batch in loader:
        starts = batch.info["audio"].start.round(2).tolist()
        print(list(batch["video"].shape), list(batch["audio"].shape), "from seconds", starts)
    for error in loader.errors:
        print("replaced:", error)


if __name__ == "__main__":
    main()
