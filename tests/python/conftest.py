import signal

import pytest
from videos import hard_cases, write_numbered


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    # A background job starts with Ctrl-C ignored, and would pass that on to the programs under test.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STOKER_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def ok():
    """The folder of awkward but valid videos."""
    return hard_cases() / "ok"


@pytest.fixture(scope="session")
def bad():
    """The folder of damaged files."""
    return hard_cases() / "bad"


@pytest.fixture(scope="session")
def numbered(tmp_path_factory):
    """Twelve videos whose pixels spell out their own number and each frame's. Video v has 40 + v frames."""
    folder = tmp_path_factory.mktemp("numbered")
    return [write_numbered(folder / f"{v:02}.mp4", v, 40 + v) for v in range(12)]
