import os
import signal
import socket

import pytest
from fault_proxy import FaultProxy
from s3_server import running_s3
from spark_cluster import SETTINGS, spark_environment
from videos import hard_cases, write_numbered


def pytest_collection_modifyitems(items):
    # Once JAX has started its threads, a test that forks may deadlock.
    items.sort(key=lambda item: "jax" in item.name)


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    # A background job starts with Ctrl-C ignored, and would pass that on to the programs under test.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.MonkeyPatch.context() as patch, socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        patch.setenv("STOKER_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"):
            patch.delenv(name, raising=False)
        # No test may meet the developer's AWS account, or any server but its own.
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{refusing.getsockname()[1]}")
        patch.setenv("no_proxy", "127.0.0.1,localhost")
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
            patch.setenv(name, os.devnull)
        yield


@pytest.fixture(scope="session")
def s3(tmp_path_factory, isolated_environment):
    """A real S3 server: an s3_server.S3Server."""
    with running_s3(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def proxy(s3):
    """A FaultProxy before the S3 server. Its `storage` reaches the server through it."""
    with FaultProxy(s3.port) as running:
        running.storage = {**s3.storage, "endpoint": running.endpoint}
        yield running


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


@pytest.fixture(scope="module")
def spark_setup(tmp_path_factory):
    from pyspark import SparkContext

    with pytest.MonkeyPatch.context() as patch:
        for name, value in spark_environment(tmp_path_factory.mktemp("spark")).items():
            patch.setenv(name, value)
        settings = " ".join(f"--conf {name}={value}" for name, value in SETTINGS.items())
        patch.setenv(
            "PYSPARK_SUBMIT_ARGS", f"--master local[4,2] --conf spark.task.cpus=2 {settings} pyspark-shell"
        )
        yield
    if gateway := SparkContext._gateway:
        gateway.shutdown()
        gateway.proc.kill()
        gateway.proc.wait()
        SparkContext._gateway = SparkContext._jvm = None  # The next module starts its own.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def spark(spark_setup):
    """Two tasks at a time, with two cores and two attempts each."""
    from pyspark.sql import SparkSession

    with SparkSession.builder.getOrCreate() as session:
        yield session


@pytest.fixture
def gpu(monkeypatch):
    """A gpu.Pretended, for the files named pretended_*.py."""
    import gpu

    yield from gpu.pretend(monkeypatch)
