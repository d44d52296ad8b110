"""A real S3 server for the tests: MinIO, on loopback. botocore puts things there, independently of Stoker."""

import contextlib
import itertools
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import botocore.config
import botocore.exceptions
import botocore.session


def minio_program():
    found = shutil.which("minio", path=f"{sys.prefix}/minio/bin{os.pathsep}{os.environ['PATH']}")
    assert found, "the tests need MinIO, which ./run test installs"
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class S3Server:
    """It is reached by the argument `storage`, the variables `environment`, or botocore's `client`."""

    def __init__(self, port, region):
        self.port = port
        self.endpoint = f"http://127.0.0.1:{port}"
        self.region = region
        self.access_key = f"key{secrets.token_hex(8)}"
        self.secret_key = f"secret{secrets.token_hex(12)}"
        self.storage = {
            "endpoint": self.endpoint,
            "access_key": self.access_key,
            "secret_key": self.secret_key,
        }
        self.environment = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_REGION": region,
        }
        self.client = self.client_of("s3")
        self._numbers = itertools.count()

    def client_of(self, service, endpoint=None):
        config = botocore.config.Config(
            signature_version="s3v4" if service == "s3" else "v4",
            s3={"addressing_style": "path"},
            retries={"total_max_attempts": 1},
        )
        return botocore.session.Session().create_client(
            service,
            self.region,
            endpoint_url=endpoint or self.endpoint,
            aws_access_key_id=self.access_key,
            aws_secret_access_key=self.secret_key,
            config=config,
        )

    def bucket(self):
        """Makes a new bucket, and returns its URL."""
        name = f"bucket-{next(self._numbers)}"
        self.client.create_bucket(Bucket=name)
        return f"s3://{name}"

    @staticmethod
    def place(url):
        bucket, _, key = url.removeprefix("s3://").partition("/")
        return {"Bucket": bucket, "Key": key}

    def put(self, url, data):
        self.client.put_object(**self.place(url), Body=data)
        return url

    def get(self, url):
        return self.client.get_object(**self.place(url))["Body"].read()

    def upload(self, folder, url=None):
        """Copies a folder's files to `url`, by default in a new bucket, and returns that."""
        url = url or f"{self.bucket()}/data"
        for path in Path(folder).rglob("*"):
            if path.is_file():
                self.put(f"{url}/{path.relative_to(folder)}", path.read_bytes())
        return url


@contextlib.contextmanager
def running_s3(folder, region="us-east-1"):
    server = S3Server(free_port(), region)
    settings = {
        "HOME": str(folder),
        "MINIO_ROOT_USER": server.access_key,
        "MINIO_ROOT_PASSWORD": server.secret_key,
        "MINIO_SITE_REGION": region,
        "MINIO_DOMAIN": "localhost",
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "MINIO_DRIVE_SYNC": "off",
        "MINIO_API_ODIRECT": "off",
    }
    command = [
        minio_program(),
        "server",
        "--quiet",
        "--address",
        f"127.0.0.1:{server.port}",
        f"{folder}/data",
    ]
    log = Path(folder, "minio.log")
    with log.open("wb") as output:
        process = server.process = subprocess.Popen(command, env=settings, stdout=output, stderr=output)
    try:
        for waited in itertools.count():
            try:
                server.client.list_buckets()
                break
            except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
                assert process.poll() is None and waited < 1200, log.read_text()
                time.sleep(0.05)
        yield server
    finally:
        process.kill()
        process.wait()
