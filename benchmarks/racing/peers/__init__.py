"""The libraries that Stoker races. Each module is imported only in that peer's own process."""

import pkgutil

from racing.reader import Reader

PEERS = {
    "torchcodec": "racing.peers.torchcodec:TorchCodec",
    "decord": "racing.peers.decord:Decord",
    "decord2": "racing.peers.decord2:Decord2",
    "spdl": "racing.peers.spdl:Spdl",
    "pyav": "racing.peers.pyav:PyAv",
    "pyav-skip": "racing.peers.pyav:SkippingPyAv",
    "torchvision": "racing.peers.torchvision:TorchVision",
    "torchcodec-jpeg": "racing.peers.torchcodec:TorchCodecJpeg",
    "pillow": "racing.peers.pillow:Pillow",
}

# These race on images, and the others on videos.
FOR_IMAGES = {"torchvision", "torchcodec-jpeg", "pillow"}

# Shown, but never the best peer: this is Stoker's way of decoding, rebuilt by hand on another library.
UNRANKED = {"pyav-skip"}


def load(peer: str) -> type[Reader]:
    return pkgutil.resolve_name(PEERS[peer])
