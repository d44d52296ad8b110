"""`stoker mount`, through the kernel's FUSE, on a real S3 server and on a volume."""

import concurrent.futures
import contextlib
import errno
import io
import json
import mmap
import os
import random
import shlex
import signal
import subprocess
import sys
import tarfile
import threading
import urllib.parse

import pytest
from fault_proxy import RESET, Reply, s3_error
from mounts import STOKER, is_mounted, mounted, unmount, wait_until

import stoker as sk
from stoker.cli import main

MIB = 1 << 20
LARGE = random.Random(0).randbytes(24 * MIB + 123)
ODD_NAMES = [
    "with space",
    "a+b=c&d",
    "100%",
    "%41",
    "q?x#y",
    "naïve/日本語",
    "line\nbreak",
    "-rf",
    "x.shard#0",
]


@contextlib.contextmanager
def fails_with(code):
    with pytest.raises(OSError) as raised:
        yield
    assert errno.errorcode[raised.value.errno] == errno.errorcode[code]


def at_once(work, items):
    with concurrent.futures.ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(work, items))


@pytest.fixture(scope="module")
def originals(tmp_path_factory, numbered):
    folder = tmp_path_factory.mktemp("originals")
    files = {f"sizes/{size}": LARGE[7 : 7 + size] for size in (0, 1, 4096, 131073, MIB, MIB + 1, 3 * MIB)}
    files |= {f"odd/{name}": name.encode() for name in ODD_NAMES}
    files |= {"large": LARGE, "a/b/c/deep": b"deep", "a/video.mp4": numbered[3].read_bytes()}
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


@pytest.fixture(scope="module", params=["s3", "volume"])
def store(request, originals, s3, tmp_path_factory):
    """The URL of a copy of the originals."""
    if request.param == "s3":
        return s3.upload(originals)
    folder = tmp_path_factory.mktemp("volume")
    nodes = [folder / f"node{number}" for number in range(6)]
    for node in nodes:
        node.mkdir()
    assert main(["volume", "create", f"{folder}/volume.json", "--parity", "2", *map(str, nodes)]) == 0
    assert main(["cp", str(originals), f"volume://{folder}/volume.json/data"]) == 0
    return f"volume://{folder}/volume.json/data"


@pytest.fixture
def mount(store, s3, tmp_path):
    with mounted(store, tmp_path / "mount", environment=s3.environment) as running:
        yield running


@pytest.fixture
def bucket(s3):
    return s3.bucket()


@pytest.fixture
def mount_bucket(bucket, s3, proxy, tmp_path):
    """Mounts the bucket through the proxy."""
    environment = {**s3.environment, "AWS_ENDPOINT_URL": proxy.endpoint}
    with contextlib.ExitStack() as stack:
        yield lambda *options: stack.enter_context(
            mounted(bucket, tmp_path / "mount", *options, environment=environment)
        )


def test_diff_tar_ffprobe_and_stoker_work(mount, originals):
    subprocess.run(["diff", "-r", originals, mount.folder], check=True)

    tar = subprocess.run(["tar", "-c", "-C", mount.folder, "."], capture_output=True, check=True)
    assert tar.stderr == b""
    with tarfile.open(fileobj=io.BytesIO(tar.stdout)) as archive:
        members = {member.name: archive.extractfile(member).read() for member in archive if member.isfile()}
    paths = [path for path in originals.rglob("*") if path.is_file()]
    assert members == {f"./{path.relative_to(originals)}": path.read_bytes() for path in paths}

    probe = [
        "ffprobe",
        "-v",
        "error",
        "-count_frames",
        "-show_entries",
        "stream=nb_read_frames",
        "-of",
        "csv=p=0",
    ]
    assert subprocess.check_output([*probe, mount / "a/video.mp4"]).strip() == b"43"
    assert (sk.VideoReader(mount / "a/video.mp4")[40] == sk.VideoReader(originals / "a/video.mp4")[40]).all()

    # All of that read each byte from the store about once.
    total = sum(path.stat().st_size for path in paths)
    counts = mount.stop()
    assert counts["failed_requests"] == 0
    assert total <= counts["fetched_bytes"] < 1.05 * total


def test_readers_of_every_kind_at_once_get_right_bytes(mount):
    def read(seed):
        chance = random.Random(seed)
        with open(mount / "large", "rb", buffering=0) as file:
            if seed % 4 == 0:
                start = file.seek(chance.randrange(len(LARGE)))
                return file.read() == LARGE[start:]
            places = [(chance.randrange(len(LARGE) + 9), chance.choice([1, 5000, MIB])) for _ in range(12)]
            if seed % 4 == 1:
                # A page fault keeps the GIL, which only this process needs.
                with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as pages:
                    return all(pages[at : at + size] == LARGE[at : at + size] for at, size in places)
            if seed % 4 == 2:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            return all(os.pread(file.fileno(), size, at) == LARGE[at : at + size] for at, size in places)

    assert all(at_once(read, range(24)))
    direct = subprocess.check_output(["dd", f"if={mount / 'large'}", "iflag=direct", "bs=1M", "status=none"])
    assert direct == LARGE


def test_numbers_sizes_and_times_are_the_same_however_they_are_found(mount, store, s3, originals, tmp_path):
    def facts(path):
        status = os.stat(path)
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_mode

    listed = {entry.name: (entry.inode(), facts(entry.path)) for entry in os.scandir(mount / "sizes")}
    with mounted(store, tmp_path / "again", environment=s3.environment) as again:
        for name, (number, known) in listed.items():
            assert facts(again / f"sizes/{name}") == known
            assert known[:2] == (number, int(name))
        assert facts(again / "a/b")[0] == facts(mount / "a/b/c/..")[0]
    assert len({number for number, _ in listed.values()}) == 7
    assert 0 <= (mount / "large").stat().st_mtime - int((originals / "large").stat().st_mtime) < 600


def test_errors_are_those_of_a_read_only_disk(mount):
    for code, attempt in [
        (errno.ENOENT, lambda: (mount / "missing").stat()),
        (errno.ENOENT, lambda: (mount / "siz").stat()),
        (errno.ENOENT, lambda: (mount / ("x" * 300)).stat()),
        (errno.ENOENT, lambda: (mount / os.fsdecode(b"\xff")).stat()),
        (errno.ENOENT, lambda: (mount / "a%2F").stat()),
        (errno.ENOENT, lambda: (mount / "a/.%2F").stat()),
        (errno.ENOENT, lambda: (mount / "a/%2E").stat()),
        (errno.ENAMETOOLONG, lambda: (mount / ("x" * 1025)).stat()),
        (errno.ENOTDIR, lambda: (mount / "large/x").stat()),
        (errno.EISDIR, lambda: (mount / "a").read_bytes()),
        (errno.EROFS, lambda: (mount / "large").write_bytes(b"")),
        (errno.EROFS, lambda: (mount / "new").mkdir()),
        (errno.EROFS, lambda: (mount / "large").unlink()),
    ]:
        with fails_with(code):
            attempt()
    assert mount.stop()["failed_requests"] == 0


def test_new_files_appear_and_replaced_ones_are_never_mixed(store, s3, tmp_path, monkeypatch):
    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)
    url = store.removesuffix("data") + "changing"

    def put(name, content):
        (tmp_path / "upload").write_bytes(content)
        assert main(["cp", str(tmp_path / "upload"), f"{url}/{name}"]) == 0

    old, new = LARGE[: 8 * MIB], LARGE[-8 * MIB :]
    put("file", old)
    with mounted(url, tmp_path / "mount", "--refresh", 1000) as mount:
        assert os.listdir(mount.folder) == ["file"] and not (mount / "late").exists()
        put("late/comer", b"here")
        assert (mount / "late/comer").read_bytes() == b"here"
        assert sorted(os.listdir(mount.folder)) == ["file", "late"]

        with open(mount / "file", "rb", buffering=0) as held:
            assert held.read(100) == old[:100]
            put("file", new)
            assert (mount / "file").read_bytes() == new
            assert (mount / "file").stat().st_ino != os.fstat(held.fileno()).st_ino
            assert os.pread(held.fileno(), 100, 0) == old[:100]
            try:
                assert os.pread(held.fileno(), 100, 7 * MIB) == old[7 * MIB :][:100]
                assert not url.startswith("s3")
            except OSError as error:
                assert error.errno == errno.ESTALE
                assert f"{url}/file: was replaced while it was open" in mount.log()


def test_a_removed_file_goes(mount_bucket, s3, bucket):
    for name in ("held", "seen"):
        s3.put(f"{bucket}/{name}", LARGE[: 4 * MIB])
    mount = mount_bucket("--refresh", 1)
    with open(mount / "held", "rb", buffering=0) as held:
        assert (mount / "seen").exists()
        for name in ("held", "seen"):
            s3.client.delete_object(**s3.place(f"{bucket}/{name}"))
        with fails_with(errno.ENOENT):
            (mount / "held").read_bytes()
        with fails_with(errno.ESTALE):
            os.pread(held.fileno(), 1, 3 * MIB)
    assert "held: was removed while it was open" in mount.log()
    assert os.listdir(mount.folder) == []
    wait_until(lambda: not (mount / "seen").exists())


def test_a_file_that_is_replaced_after_every_request_can_be_read(mount_bucket, s3, bucket, proxy):
    def replacing(request):
        reply = request.forward()
        s3.put(f"{bucket}/latest", b"x" * (len(proxy.requests) + 1))
        return reply

    s3.put(f"{bucket}/latest", b"x")
    mount = mount_bucket()
    proxy.rule = replacing
    sizes = []
    for _ in range(4):
        with open(mount / "latest", "rb") as file:
            sizes.append(os.fstat(file.fileno()).st_size)
            assert file.read() == b"x" * sizes[-1]
    assert sizes == sorted(set(sizes))


def test_it_fetches_little_more_than_is_read(mount_bucket, s3, bucket, proxy):
    for name in ("large", "other"):
        s3.put(f"{bucket}/{name}", LARGE)
    s3.put(f"{bucket}/small", LARGE[:300_000])
    mount = mount_bucket("--refresh", 1000)

    def cost(work):
        proxy.requests.clear()
        work()
        return len({(r.method, r.path, r.headers.get("range")) for r in proxy.requests}), proxy.bytes_sent()

    assert cost(lambda: [entry.stat() for entry in os.scandir(mount.folder)])[0] == 1
    assert cost((mount / "small").read_bytes)[0] == 1
    assert cost((mount / "large").read_bytes)[0] < 24
    assert cost((mount / "large").read_bytes) == (1, 0)  # Is it still that version?
    with open(mount / "other", "rb", buffering=0) as file:
        assert cost(lambda: [os.pread(file.fileno(), 4096, n * MIB) for n in range(23, 1, -1)])[1] < MIB


def test_lookups_in_one_folder_do_not_wait_for_each_other(mount_bucket, s3, bucket, proxy):
    names = [s3.put(f"{bucket}/{number}", b"x").rpartition("/")[2] for number in range(16)]
    mount = mount_bucket()
    seen, all_seen = set(), threading.Event()

    def once_all_have_come(request):
        seen.add(request.path)
        if len(seen) == len(names):
            all_seen.set()
        return request.forward() if all_seen.wait(20) else s3_error(404, "NoSuchKey")

    proxy.rule = once_all_have_come
    assert all(at_once(lambda name: (mount / name).exists(), names))


def serving(objects, page_keys):
    """A rule by which the proxy is S3 itself, for the keys that MinIO will not keep."""

    def listing(query):
        prefix = query.get("prefix", "")
        below = (key[len(prefix) :].partition("/") for key in objects if key.startswith(prefix))
        names = sorted({prefix + name + slash for name, slash, _ in below})
        start = int(query.get("continuation-token", 0))
        end = start + min(page_keys, int(query.get("max-keys", 1000)))
        xml = f"<EncodingType>url</EncodingType><IsTruncated>{str(end < len(names)).lower()}</IsTruncated>"
        xml += f"<NextContinuationToken>{end}</NextContinuationToken>"
        for name in names[start:end]:
            quoted = urllib.parse.quote_plus(name)
            if name.endswith("/") and name != prefix:
                xml += f"<CommonPrefixes><Prefix>{quoted}</Prefix></CommonPrefixes>"
            else:
                xml += (
                    f"<Contents><Key>{quoted}</Key><Size>{len(objects[name])}</Size><ETag>1</ETag></Contents>"
                )
        return Reply(200, {}, f"<ListBucketResult>{xml}</ListBucketResult>".encode())

    def rule(request):
        path, _, query = request.path.partition("?")
        if query:
            return listing(dict(urllib.parse.parse_qsl(query)))
        content = objects.get(urllib.parse.unquote(path.split("/", 2)[2]))
        return s3_error(404, "NoSuchKey") if content is None else Reply(200, {"etag": "1"}, content)

    return rule


@pytest.mark.parametrize("page_keys", [1, 1000])
def test_keys_that_are_no_paths_get_names(mount_bucket, proxy, page_keys):
    shown = {
        "/rooted": "%2F/rooted",
        "two//slashes": "two/%2F/slashes",
        "dots/./here": "dots/.%2F/here",
        "dots/../up": "dots/..%2F/up",
        "dots/.": "dots/%2E",
        "dots/..": "dots/%2E%2E",
        "both": "both",
        "both.txt": "both.txt",
        "both/inner": "both%2F/inner",
        "marked/inner": "marked/inner",
        "real%2F": "real%2F",
        "n" * 1000: "n" * 1000,
    }
    objects = {key: key.encode() for key in [*shown, "nul\0"]} | {
        "marked": b"",
        "marked/": b"",
        "empty/": b"",
    }
    proxy.rule = serving(objects, page_keys)
    mount = mount_bucket("--refresh", 0)  # So that each name is looked up too.
    found = {path for path in mount.folder.rglob("*") if not path.is_dir()}
    assert {path.read_text(): str(path.relative_to(mount.folder)) for path in found} == shown
    assert len(found) == len(shown) and os.listdir(mount / "empty") == []
    assert "nul\\x00: is left out" in mount.log()


def test_a_large_folder_is_listed_as_it_is_read(mount_bucket, proxy):
    objects = {f"{number:06}.jpg": b"x" * (number % 7) for number in range(12_000)}
    proxy.rule = serving(objects, 1000)
    mount = mount_bucket("--refresh", 1000)
    proxy.requests.clear()
    with os.scandir(mount.folder) as entries:
        first = next(entries)
        assert len({request.path for request in proxy.requests}) <= 3
        sizes = [(entry.name, entry.stat().st_size) for entry in [first, *entries]]
    assert sorted(sizes) == [(name, len(content)) for name, content in objects.items()]
    assert len({request.path for request in proxy.requests}) == 12

    endless = b"<IsTruncated>true</IsTruncated><NextContinuationToken>1</NextContinuationToken>"
    proxy.rule = lambda _: Reply(200, {}, b"<ListBucketResult>%s</ListBucketResult>" % endless)
    with fails_with(errno.EIO):
        os.listdir(mount.folder)


def test_a_failing_store_gives_errors_with_causes_and_then_recovers(mount_bucket, s3, bucket, proxy):
    for name in ("file", "unseen"):
        s3.put(f"{bucket}/{name}", LARGE[: 4 * MIB])
    mount = mount_bucket("--timeout", 2, "--option", "retries=0")
    with open(mount / "file", "rb", buffering=0) as file:
        attempts = [
            lambda: os.pread(file.fileno(), 9, 3 * MIB),
            (mount / "unseen").stat,
            lambda: os.listdir(mount.folder),
        ]

        def code_of(attempt):
            with pytest.raises(OSError) as raised:
                attempt()
            return raised.value.errno

        for rule, code, cause in [
            (lambda _: s3_error(500, "InternalError", "a disk is on fire"), errno.EIO, "a disk is on fire"),
            (lambda _: RESET, errno.EIO, f"file: {proxy.endpoint} failed"),
            (lambda _: s3_error(403, "AccessDenied", "not for you"), errno.EACCES, "not for you"),
            (lambda _: proxy.stall() or RESET, errno.ETIMEDOUT, "file: the store did not answer within 2 s"),
        ]:
            proxy.rule = rule
            assert at_once(code_of, attempts) == [code] * 3
            assert cause in mount.log()
        proxy.rule = lambda request: request.forward()
        assert file.read() == (mount / "unseen").read_bytes() == LARGE[: 4 * MIB]
    assert s3.secret_key not in mount.log()


def test_a_silent_store_holds_neither_a_killed_reader_nor_the_unmounting(mount_bucket, s3, bucket, proxy):
    s3.put(f"{bucket}/cached", b"kept")
    mount = mount_bucket("--timeout", 1000, "--option", "timeout=1000")
    with open(mount / "cached", "rb", buffering=0) as cached:
        proxy.rule = lambda _: proxy.stall() or RESET
        readers = [
            subprocess.Popen(["cat", mount / name], stderr=subprocess.DEVNULL) for name in ("one", "two")
        ]
        wait_until(lambda: {"one", "two"} <= {request.path[-3:] for request in proxy.requests})
        assert cached.read() == b"kept"
        readers[0].send_signal(signal.SIGINT)
        assert readers[0].wait(30) == -signal.SIGINT
        mount.stop()
        assert readers[1].wait(30) == 1
        with contextlib.suppress(OSError):
            cached.close()


def test_a_signal_that_is_handled_does_not_fail_a_request(mount_bucket, s3, bucket, proxy):
    s3.put(f"{bucket}/file", b"whole")
    mount = mount_bucket()
    proxy.rule = lambda request: proxy.stall(0.2) or request.forward()
    program = """if True:
        import ctypes, signal, sys
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
        failed = ctypes.CDLL(None).open(sys.argv[1].encode(), 0) < 0  # Python's own would try again.
        signal.setitimer(signal.ITIMER_REAL, 0)
        sys.exit(failed)"""
    subprocess.run([sys.executable, "-c", program, mount / "file"], check=True)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGHUP, "fusermount3"])
def test_it_ends_cleanly(mount_bucket, how):
    if how == signal.SIGHUP:
        signal.signal(how, signal.SIG_DFL)  # The tests may run under nohup.
    mount = mount_bucket()
    assert os.listdir(mount.folder) == []
    if how == "fusermount3":
        subprocess.run(["fusermount3", "-u", mount.folder], check=True)
    else:
        mount.process.send_signal(how)
    assert mount.ended()["dir"] == str(mount.folder)


def test_on_a_folder_in_which_python_looks_for_modules(s3, bucket, tmp_path, monkeypatch):
    s3.put(f"{bucket}/file", b"content")
    (tmp_path / "mount").mkdir()
    monkeypatch.chdir(tmp_path / "mount")
    with mounted(bucket, tmp_path / "mount", environment=s3.environment) as mount:
        assert (mount / "file").read_bytes() == b"content"


def test_in_the_background(s3, bucket, tmp_path):
    s3.put(f"{bucket}/a,b\\c/file", b"content")
    folder = tmp_path / "mount"
    folder.mkdir()

    def start(url):
        command = [*STOKER, "mount", url, "mount", "--background", "--json", "--log", "log"]
        environment = {**os.environ, **s3.environment}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=60
        )

    failed = start(f"{bucket}/typo")
    assert (failed.returncode, failed.stderr) == (1, f"stoker mount: {bucket}/typo: no such folder\n")
    try:
        process = json.loads(start(f"{bucket}/a,b\\c").stdout)["pid"]
        assert (folder / "file").read_bytes() == b"content"
        os.kill(process, signal.SIGTERM)
        wait_until(lambda: not is_mounted(folder))
    finally:
        unmount(folder)


def test_what_cannot_be_mounted_is_explained(mount_bucket, s3, bucket, tmp_path, monkeypatch, capsys):
    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)
    s3.put(f"{bucket}/file", b"x")
    empty = tmp_path / "empty"
    empty.mkdir()
    mount = mount_bucket()

    def check(status, words, *arguments):
        assert main(["mount", *map(str, arguments)]) == status
        assert words in capsys.readouterr().err

    check(1, "nowhere: no such directory", bucket, tmp_path / "nowhere")
    check(1, "mount.log: is not a directory", bucket, tmp_path / "mount.log")
    check(1, "is not empty", bucket, tmp_path)
    check(1, "something is mounted there already", bucket, mount.folder)
    check(1, "/file: is a file", f"{bucket}/file", empty)
    check(1, "s3://no-such-bucket: no such folder", "s3://no-such-bucket", empty)
    check(1, "HTTP 403", bucket, empty, "--option", "anonymous=true")
    check(2, "mount --bind", tmp_path, empty)
    check(2, "--memory must be", bucket, empty, "--memory", "plenty")
    mount.process.kill()
    mount.process.wait()
    check(1, "fusermount3 -u", bucket, mount.folder)
    assert not is_mounted(empty)


def in_own_namespace(script, environment):
    """Runs a script that can make mounts which nobody else sees."""
    command = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else []), "sh", "-ec", script]
    return subprocess.run(
        command, env={**os.environ, **environment}, capture_output=True, text=True, timeout=120
    )


def test_a_machine_without_fuse_is_explained(s3, bucket, tmp_path):
    command = shlex.join([*STOKER, "mount", bucket, str(tmp_path)])
    result = in_own_namespace(f"mount -t tmpfs none /dev; {command}", s3.environment)
    assert result.returncode == 1
    assert "/dev/fuse cannot be opened: No such file or directory; run `modprobe fuse`" in result.stderr


def test_a_user_who_is_not_root_can_mount(s3, bucket):
    s3.put(f"{bucket}/file", b"content")
    script = f"""
        folder=$(mktemp -d -p /dev/shm)
        trap 'fusermount3 -uq $folder; rmdir $folder' EXIT
        {shlex.join([*STOKER, "mount", bucket, "--background"])} $folder >&2
        cat $folder/file; stat -c ' %u' $folder/file"""
    if user := os.geteuid():
        environment = {**os.environ, **s3.environment}
        result = subprocess.run(["sh", "-c", script], env=environment, capture_output=True, text=True)
    else:
        # A /dev of its own, as udev would make it. The user must reach this Python, wherever it is.
        user, may_read = 65534, "+dac_read_search"
        result = in_own_namespace(
            f"""mount -t tmpfs none /dev; mknod -m 666 /dev/fuse c 10 229; mknod -m 666 /dev/null c 1 3
            mkdir -m 1777 /dev/shm
            setpriv --reuid {user} --regid {user} --clear-groups \
                --inh-caps {may_read} --ambient-caps {may_read} sh -c {shlex.quote(script)}""",
            s3.environment,
        )
    assert (result.returncode, result.stdout) == (0, f"content {user}\n"), result.stderr
