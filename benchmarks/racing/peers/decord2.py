"""decord2, a fork of decord. Both install as `decord`, so this one lives in a folder of its own."""

import os
import sys
from pathlib import Path

_folder = os.environ.get("DECORD2_DIR") or str(Path(__file__).parents[3] / "build" / "decord2")
if not any(Path(_folder).glob("decord2-*.dist-info")):
    raise ImportError(f"install it with: pip install --no-deps --target {_folder} decord2")
sys.path.insert(0, _folder)

from racing.peers.decord import Decord  # noqa: E402


class Decord2(Decord):
    pass
