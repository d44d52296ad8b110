"""S3 and HTTP when things go wrong, by a proxy before a real server; and where credentials come from."""

import itertools
import json
import pickle
import random
import signal
import ssl
import subprocess
import sys
import threading
import time
import traceback

import fsspec
import pytest
from fault_proxy import RESET, FaultProxy, Reply, s3_error
from s3_server import running_s3

import stoker as sk
from stoker import _storage
from stoker._storage import native_storage

DATA = random.Random(0).randbytes(1_000_000)


@pytest.fixture(scope="module")
def url(s3):
    return s3.put(f"{s3.bucket()}/a b+c.bin", DATA)


@pytest.fixture
def through(s3, proxy):
    return lambda **options: native_storage({**s3.storage, "endpoint": proxy.endpoint, **options})


def presigned(s3, url, endpoint, seconds=3600):
    return s3.client_of("s3", endpoint).generate_presigned_url("get_object", s3.place(url), ExpiresIn=seconds)


def in_turn(*faults):
    """A rule that answers the next requests with these, or with what they make of the request."""
    left = list(faults)

    def rule(request):
        fault = left.pop(0) if left else request.forward()
        return fault(request) if callable(fault) else fault

    return rule


def cut_short(request):
    reply = request.forward()
    reply.cut_at = len(reply.body) // 2
    return reply


def lose_the_answer(request):
    request.forward()
    return s3_error(500, "InternalError")


def test_neighbouring_ranges_share_a_request_and_requests_share_a_connection(through, proxy, url):
    source = through().open(url)
    ranges = [(20_000, 10), (0, 100), (900_000, 5), (50, 100)]
    assert source.read_many(ranges) == [DATA[offset : offset + size] for offset, size in ranges]
    assert {request.headers.get("range") for request in proxy.requests} == {
        None,
        "bytes=0-20009",
        "bytes=900000-900004",
    }
    for offset in range(40):
        source.read(offset, 1)
    assert proxy.connections < 20


def test_distant_ranges_are_in_flight_together(through, proxy, url):
    source = through(retries=0).open(url)
    arrived, everyone = set(), threading.Event()

    def wait_for_the_others(request):
        arrived.add(request.headers["range"])
        if len(arrived) == 10:
            everyone.set()
        return request.forward() if everyone.wait(20) else Reply(500)

    proxy.rule = wait_for_the_others
    assert b"".join(source.read_many([(i * 100_000, 1) for i in range(10)])) == DATA[::100_000]


def test_passing_faults_are_retried(through, proxy, url):
    source = through().open(url)
    faults = [
        s3_error(503, "SlowDown"),
        Reply(429),
        Reply(502),
        s3_error(400, "RequestTimeout"),
        RESET,
        cut_short,
    ]
    for fault in faults:
        proxy.rule = in_turn(fault, fault)
        assert source.read() == DATA
    assert len(proxy.requests) > 3 * len(faults)


def test_retry_after_is_obeyed(through, proxy, url):
    source = through().open(url)
    proxy.rule = in_turn(Reply(503, {"Retry-After": 1}))
    start = time.monotonic()
    assert source.read(0, 1) == DATA[:1]
    assert time.monotonic() - start >= 1


def test_a_stalled_read_is_hedged(through, proxy, url):
    source = through(retries=0, timeout=20).open(url)
    proxy.rule = in_turn(lambda _: proxy.stall() or RESET)
    assert source.read(7, 1000) == DATA[7:1007]


def test_an_outage_is_a_storage_error(through, proxy, url):
    source = through(retries=2).open(url)
    proxy.rule = lambda _: s3_error(503, "SlowDown", "Please reduce your request rate.")
    with pytest.raises(sk.StorageError, match=r"a b\+c.bin.*failed 3 times: HTTP 503 SlowDown"):
        source.read()
    proxy.rule = lambda _: proxy.stall() or RESET
    with pytest.raises(sk.StorageError, match=r"no answer for 0\.1 s"):
        through(retries=1, timeout=0.1).open(url)
    with pytest.raises(sk.StorageError, match=r"127\.0\.0\.1.*connect"):
        native_storage({"anonymous": True}).open(url)  # The tests' default endpoint refuses connections.


def test_ctrl_c_ends_a_wait_for_the_server(through, proxy, url):
    source = through().open(url)
    main = threading.main_thread().ident
    first = in_turn(lambda _: signal.pthread_kill(main, signal.SIGINT), *[None] * 9)
    proxy.rule = lambda request: first(request) or proxy.stall() or RESET
    with pytest.raises(KeyboardInterrupt):
        source.read()
    proxy.rule = in_turn()
    assert source.read(5, 5) == DATA[5:10]


@pytest.mark.parametrize("tells_size", [True, False])
def test_a_server_that_ignores_range_gives_right_bytes_and_is_asked_once(s3, proxy, url, tells_size):
    def whole(request):
        request.headers.pop("range", None)
        reply = request.forward()
        reply.headers["content-length"] = len(reply.body) if tells_size else None
        return reply

    proxy.rule = whole
    source = native_storage(None).open(presigned(s3, url, proxy.endpoint))
    assert (source.size, source.read(500_000, 9)) == (len(DATA), DATA[500_000:500_009])
    asked = len(proxy.requests)
    assert source.read_many([(999_990, 99), (0, 3)]) == [DATA[999_990:], DATA[:3]]
    assert len(proxy.requests) == asked


def test_a_server_that_caps_ranges_gives_right_bytes(s3, proxy, url):
    def capped(request):
        first, last = map(int, request.headers["range"][6:].split("-"))
        request.headers["range"] = f"bytes={first}-{min(last, first + 300_000)}"
        return request.forward()

    proxy.rule = capped
    assert native_storage(None).open(presigned(s3, url, proxy.endpoint)).read(5) == DATA[5:]


def test_redirects_are_followed_and_a_token_stays_with_its_server(s3, proxy, url):
    with FaultProxy(s3.port) as front:
        front.rule = lambda _: Reply(302, {"Location": presigned(s3, url, proxy.endpoint)}, b"moved")
        storage = native_storage({"headers": {"Authorization": "Bearer token"}})
        assert storage.open(f"{front.endpoint}/é x").read(9, 9) == DATA[9:18]
    assert {(r.path, r.headers["authorization"]) for r in front.requests} == {("/%C3%A9%20x", "Bearer token")}
    assert not any("authorization" in request.headers for request in proxy.requests)


def test_a_presigned_url_keeps_its_signature_out_of_messages(s3, proxy, url):
    storage = native_storage({"retries": 0})
    signed = presigned(s3, url, proxy.endpoint)
    assert storage.open(signed).read() == DATA
    for fault, error, words in [
        (s3_error(404, "NoSuchKey"), sk.DataError, "no such file"),
        (s3_error(403, "AccessDenied", "Request has expired"), sk.StorageError, "signed again"),
        (s3_error(403, "InvalidAccessKeyId"), sk.StorageError, "signature is refused"),
        (s3_error(403, "AuthenticationFailed"), sk.StorageError, "signature is refused"),
        (Reply(400), sk.DataError, "HTTP 400"),
        (Reply(500), sk.StorageError, "HTTP 500"),
        (RESET, sk.StorageError, "failed"),
    ]:
        proxy.rule = lambda _, fault=fault: fault
        with pytest.raises(error, match=words) as caught:
            storage.open(signed.replace("://", "://user:hunter2@"))
        assert not any(secret in str(caught.value) for secret in (signed[-20:], s3.access_key, "hunter2"))


def test_tls_is_verified(s3, url, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with FaultProxy(s3.port, tls) as proxy:
        options = {**s3.storage, "endpoint": proxy.endpoint}
        trusting = {**options, "ca_bundle": certificate}
        assert native_storage(trusting).open(url).read() == DATA
        assert native_storage(trusting).open(presigned(s3, url, proxy.endpoint)).read() == DATA
        for doubtful in (options, {**trusting, "endpoint": f"https://localhost:{proxy.port}"}):
            with pytest.raises(sk.StorageError, match="certificate"):
                native_storage(doubtful).open(url)
        proxy.rule = lambda _: Reply(302, {"Location": presigned(s3, url, s3.endpoint)})
        with pytest.raises(sk.StorageError, match="protocol"):
            native_storage(trusting).open(f"{proxy.endpoint}/to-plain-http")


def test_the_buckets_region_is_learnt(tmp_path):
    with running_s3(tmp_path, region="eu-west-3") as far:
        url = far.put(f"{far.bucket()}/a", b"1")
        assert native_storage({**far.storage, "region": "us-west-2", "retries": 0}).open(url).read() == b"1"


def test_a_redirect_to_another_region_and_a_wrong_clock_are_put_right(through, proxy, url):
    moved = Reply(301, {"x-amz-bucket-region": "ap-south-1"})
    skewed = s3_error(403, "RequestTimeTooSkewed")
    skewed.headers["Date"] = "Sat, 01 Jan 2050 00:00:10 GMT"
    proxy.rule = in_turn(moved, skewed, skewed, Reply(200, {"ETag": "x"}))
    through().open(url)
    assert "/20500101/ap-south-1/s3/" in proxy.requests[-1].headers["authorization"]


@pytest.mark.parametrize("size", [10, 9_000_000])
def test_a_write_whose_answer_is_lost_is_no_conflict(s3, through, proxy, size):
    url = f"{s3.bucket()}/once"
    sink = through().create(url, if_version="")
    proxy.rule = in_turn(s3_error(503, "SlowDown"), lambda request: request.forward(), RESET)
    sink.write(bytes(size))
    last = in_turn(s3_error(200, "InternalError") if size > 10 else Reply(503), lose_the_answer)
    earlier = proxy.rule
    proxy.rule = lambda request: (last if "if-none-match" in request.headers else earlier)(request)
    assert sink.commit() == through().open(url).version
    assert s3.get(url) == bytes(size)


def test_a_write_on_a_connection_that_was_closed_costs_no_retry(s3, through, proxy, url):
    storage, new = through(retries=0), f"{s3.bucket()}/again"
    storage.open(url).read()
    sink = storage.create(new)
    sink.write(DATA[:100_000])
    proxy.rule = in_turn(RESET)
    sink.commit()
    assert s3.get(new) == DATA[:100_000] and [r.method for r in proxy.requests].count("PUT") == 2


def test_a_listing_that_cannot_be_whole_is_an_error(through, proxy, url):
    endless = (
        b"<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>a</NextContinuationToken>"
    )
    for body in (b"<html>Sign in</html>", endless, endless + b"</ListBucketResult>"):
        proxy.rule = lambda _, body=body: Reply(200, {}, body)
        with pytest.raises(sk.StorageError, match="cannot be listed"):
            through().list(url)


def test_anonymous_access_and_its_refusal(s3, url):
    storage = native_storage({"endpoint": s3.endpoint, "anonymous": True})
    with pytest.raises(sk.StorageError, match=r"AccessDenied.*no credentials"):
        storage.open(url)
    bucket = s3.bucket()
    rule = {
        "Effect": "Allow",
        "Principal": "*",
        "Action": "s3:GetObject",
        "Resource": f"arn:aws:s3:::{bucket[5:]}/*",
    }
    s3.client.put_bucket_policy(
        Bucket=bucket[5:], Policy=json.dumps({"Version": "2012-10-17", "Statement": [rule]})
    )
    assert storage.open(s3.put(f"{bucket}/a", b"1")).read() == b"1"
    with pytest.raises(sk.DataError, match="there is no bucket 'absent'"):
        native_storage(s3.storage).open("s3://absent/a")


def test_credentials_come_from_variables_and_profiles(s3, url, tmp_path, monkeypatch):
    (tmp_path / "config").write_text(
        f"[profile work]\r\nregion = us-east-1\r\nendpoint_url = {s3.endpoint}\r\n"
    )
    keys = f"aws_access_key_id = {s3.access_key}\n; a comment\nAWS_SECRET_ACCESS_KEY={s3.secret_key}"
    (tmp_path / "keys").write_text(f"\ufeff[work]\n{keys}\n[other]\naws_access_key_id = wrong")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    with monkeypatch.context() as patch:
        patch.delenv("AWS_ENDPOINT_URL")
        assert native_storage({"profile": "work"}).s3_access().endpoint == s3.endpoint
    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)
    storage = native_storage(None)
    assert storage.open(url).size == len(DATA)
    assert storage.s3_access().secret_key == s3.secret_key
    assert s3.secret_key not in f"{storage!r}{storage.s3_access()}{pickle.dumps(storage)}"

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert native_storage({"profile": "work"}).open(url).size == len(DATA)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("AWS_PROFILE", "work")
    assert native_storage(None).open(url).size == len(DATA)
    with pytest.raises(sk.StorageError, match="no AWS profile 'play'"):
        native_storage({"profile": "play"}).open(url)


def test_the_sdks_provider_chain_is_used_for_the_rest(s3, url, tmp_path, monkeypatch):
    role = s3.client_of("sts").assume_role(RoleArn="arn:x:ignored:by:minio:", RoleSessionName="test")
    (tmp_path / "keys.json").write_text(json.dumps({**role["Credentials"], "Version": 1}, default=str))
    (tmp_path / "config").write_text(f"[default]\ncredential_process = cat {tmp_path}/keys.json")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    storage = native_storage({"endpoint": s3.endpoint})
    assert storage.open(url).read() == DATA
    assert storage.s3_access().session_token == role["Credentials"]["SessionToken"]
    monkeypatch.setattr(_storage, "_has_sdk", lambda: False)
    with pytest.raises(sk.StorageError, match="pip install botocore"):
        native_storage({"endpoint": s3.endpoint}).open(url)


def test_credentials_are_renewed_before_they_end_and_when_they_are_refused(s3, url):
    right = {"access_key": s3.access_key, "secret_key": s3.secret_key}
    ends = []

    def short_lived():
        ends.append(time.time() + 2)
        if len(ends) == 2:
            raise OSError("the vault is down")
        return {**right, "expires": ends[-1]}

    source = native_storage({"endpoint": s3.endpoint, "credentials": short_lived}).open(url)
    assert source.read(0, 1) == DATA[:1] and len(ends) == 1
    time.sleep(max(ends[0] - 0.9 - time.time(), 0))
    assert source.read(0, 1) == DATA[:1] and len(ends) > 1  # The old ones still serve.

    rotated = itertools.chain([{**right, "access_key": "withdrawn"}], itertools.repeat(right))
    assert native_storage({"endpoint": s3.endpoint, "credentials": rotated.__next__}).open(url).read() == DATA


def test_no_error_shows_a_credential(s3, through, proxy, url):
    secrets = {
        "access_key": s3.access_key,
        "secret_key": "wrong-secret-key",
        "session_token": "the-session-token",
    }
    for rule in (proxy.rule, lambda request: s3_error(400, "InvalidArgument", str(request.headers))):
        proxy.rule = rule
        with pytest.raises(sk.StorageError, match="cannot be read") as caught:
            through(**secrets).open(url)
        assert not any(
            secret in "".join(traceback.format_exception(caught.value)) for secret in secrets.values()
        )


def test_an_idle_client_sleeps_and_exit_does_not_wait_for_requests(s3, proxy, url):
    program = """if True:
        import glob, sys, threading, time
        from stoker._storage import native_storage
        source = native_storage(None).open(sys.argv[1])
        source.read()
        def wakeups():
            texts = [open(path).read() for path in glob.glob("/proc/self/task/*/status")]
            return [text.partition("voluntary_ctxt")[2] for text in texts if "stoker-http" in text]
        for attempt in range(20):
            before = wakeups()
            time.sleep(0.5)
            if before and wakeups() == before:
                break
        else:
            sys.exit("the engine never rests")
        threading.Thread(target=source.read, args=(77, 1), daemon=True).start()
        time.sleep(0.1)
    """
    proxy.rule = lambda r: proxy.stall() or RESET if r.headers["range"] == "bytes=77-77" else r.forward()
    subprocess.run(
        [sys.executable, "-c", program, presigned(s3, url, proxy.endpoint)], check=True, timeout=25
    )


@pytest.mark.parametrize(
    "location",
    [
        "s3://NAME:wJalrXUtn/K7MDENGSECRET@bucket/a.csv",
        "s3://NAME:wJa+lrXUtn/K7/MDENGSECRET@bucket/a.csv",
        "memory://c/a.mp4?sv=1&sig=SECRET",
    ],
)
def test_a_secret_within_a_url_is_neither_shown_nor_sent(through, proxy, location):
    with pytest.raises(sk.DataError) as caught:
        through().open(location)
    assert "SECRET" not in str(caught.value) and not proxy.requests


def test_a_malformed_url_is_the_rows_fault():
    cells = ["http://127.0.0.1:8o/a.npy", "http:///a.npy", "htp://127.0.0.1/a.npy", "file://data/a.npy"]
    loader = sk.Loader(sk.open({"path": cells}), {"x": sk.Tensor("path")}, on_error="skip")
    assert [len(batch["x"]) for batch in loader] == [0] * 4 and len(loader.errors) == 4


def test_signing_urls_again_keeps_the_fingerprint(s3, url):
    def fingerprint(location, seconds):
        return sk.open({"path": [presigned(s3, location, s3.storage["endpoint"], seconds)]}).fingerprint

    assert fingerprint(url, 100) == fingerprint(url, 200) != fingerprint(f"{url}2", 100)


def test_an_outage_behind_fsspec_does_not_pass_for_a_missing_file():
    class Unreachable(fsspec.AbstractFileSystem):
        def info(self, path):
            raise FileNotFoundError(path) from ConnectionResetError()

    fsspec.register_implementation("unreachable", Unreachable, clobber=True)
    with pytest.raises(sk.StorageError):
        native_storage({"retries": 0}).open("unreachable://a.mp4")
