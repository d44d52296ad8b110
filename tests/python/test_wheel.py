"""The wheel of `./run wheel`, installed as a user would. The first run builds all its libraries."""

import hashlib
import itertools
import json
import os
import re
import ssl
import sys
import sysconfig
import tarfile
import zipfile
from pathlib import Path

import gpu
import pytest
from fault_proxy import FaultProxy
from installing import (
    ROOT,
    assert_frame_tests_pass,
    assert_tests_pass,
    conda_ffmpeg,
    conda_prefix,
    new_environment,
    outside_the_checkout,
    run,
)
from packs import videos_shown
from s3_server import minio_program

import stoker as sk

pytestmark = pytest.mark.slow

SOURCES = {
    fields[0]: {"version": fields[1], "archive": Path(fields[4]).name, "sha256": fields[5]}
    for fields in map(str.split, (ROOT / "packaging/sources.txt").read_text().splitlines())
    if fields[0] != "#"
}
HIDDEN_LIBRARIES = "av* sw* dav1d curl* jpeg hwy hwloc uring fmt utf8proc isal fuse3"
CERTIFICATE_PLACES = {
    "debian": "/etc/ssl/certs/ca-certificates.crt",
    "fedora": "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "centos": "/etc/pki/tls/certs/ca-bundle.crt",
    "suse": "/etc/ssl/ca-bundle.pem",
}


def build_wheel(minor):
    run(ROOT / "run", "wheel", f"3.{minor}")
    [path] = (ROOT / "dist").glob(f"stoker-{sk.__version__}-cp3{min(minor, 12)}-*.whl")
    return path


@pytest.fixture(scope="module")
def wheel():
    return build_wheel(sys.version_info.minor)


@pytest.fixture(scope="module")
def python(wheel, tmp_path_factory):
    return new_environment(tmp_path_factory.mktemp("environment"), wheel)


@pytest.fixture(scope="module")
def extension(python):
    [path] = python.parents[1].glob("lib/*/site-packages/stoker/_core.*.so")
    return path


@pytest.fixture(scope="module")
def bare(python):
    """Runs Python where FFmpeg and the other libraries are empty files, and /etc holds only `etc`."""
    libraries = [
        path for name in HIDDEN_LIBRARIES.split() for path in Path("/usr/lib").glob(f"*/lib{name}.so*")
    ]
    hidden = {path.resolve() for path in [*libraries, *Path("/usr/bin").glob("ffmpeg")]}
    sandbox = ["bwrap", "--dev-bind", "/", "/", "--tmpfs", "/etc", "--tmpfs", ROOT / "python"]
    sandbox += [part for path in hidden for part in ("--ro-bind", "/dev/null", path)]

    def run_python(*arguments, etc=None, variables=None, status=0):
        files = [part for place, path in (etc or {}).items() for part in ("--ro-bind", path, place)]
        environment = outside_the_checkout(PATH="/usr/bin", **(variables or {}))
        environment.pop("SSL_CERT_FILE", None)
        return run(*sandbox, *files, python, *arguments, env=environment, cwd="/", status=status)

    [codecs] = [path for path in hidden if path.name.startswith("libavcodec.")]
    assert "OSError" in run_python("-c", f"import ctypes; ctypes.CDLL('{codecs}')", status=1)
    return run_python


def test_it_is_small_and_brings_only_numpy_and_yaml(wheel, python):
    assert wheel.stat().st_size < 40e6
    assert "manylinux_2_17_x86_64" in wheel.name
    installed = json.loads(run(python, "-m", "pip", "list", "--format=json", env=outside_the_checkout()))
    names = {package["name"].lower() for package in installed}
    assert names - {"pip", "setuptools"} == {"stoker", "numpy", "pyyaml"}


def test_it_exports_one_symbol_and_needs_only_an_old_c_library(wheel, extension):
    assert run("nm", "--dynamic", "--defined-only", "--format=just-symbols", extension) == "PyInit__core\n"
    headers = run("objdump", "--private-headers", extension)
    needed = set(re.findall(r"NEEDED +([\w+-]+)\.so", headers))
    assert (
        {"libc"} <= needed <= {"libc", "libm", "libdl", "librt", "libpthread", "libgcc_s", "ld-linux-x86-64"}
    )
    assert max(int(minor) for minor in re.findall(r"GLIBC_2\.(\d+)", headers)) <= 17
    assert not re.search("RPATH|RUNPATH", headers)
    assert len([name for name in zipfile.ZipFile(wheel).namelist() if ".so" in name]) == 1
    assert str(ROOT).encode() not in extension.read_bytes()


def test_the_licences_and_the_sources_come_with_it(wheel, extension):
    names = zipfile.ZipFile(wheel).namelist()
    for library in [*SOURCES, "nanobind"]:
        assert any(f"/licenses/bundled/{library}/" in name for name in names), library
    assert any(name.endswith("/ffmpeg/COPYING.LGPLv2.1") for name in names)
    configuration = re.search(rb"[ -~]*--enable-libdav1d[ -~]*", extension.read_bytes())[0]
    assert not re.search(b"--enable-(gpl|nonfree|version3)", configuration)

    top = f"stoker-{sk.__version__}-sources"
    with tarfile.open(wheel.with_name(f"{top}.tar")) as sources:
        assert {f"{top}/run", f"{top}/src/media/decoder.cpp"} <= set(sources.getnames())
        for source in SOURCES.values():
            archive = sources.extractfile(f"{top}/build/wheel/sources/{source['archive']}")
            assert hashlib.sha256(archive.read()).hexdigest() == source["sha256"]


def test_trimming_kept_what_only_other_machines_use(extension):
    strings = set(extension.read_bytes().split(b"\0"))
    for codec in ["h264", "hevc", "av1", "vp8", "vp9", "mpeg1", "mpeg2", "mpeg4", "vc1", "mjpeg"]:
        assert f"{codec}_nvdec".encode() in strings
    assert b"/sys/bus/pci/slots/" in strings  # hwloc's search for PCI devices, which finds a GPU's node.


@pytest.mark.parametrize("minor", [10, 12, 14], ids="3.{}".format)
def test_other_pythons_load_batches(minor, numbered, tmp_path):
    wheel = build_wheel(minor)
    assert ("-abi3-" in wheel.name) == (minor >= 12)
    python = conda_prefix(f"python-3.{minor}", f"python=3.{minor}", "pip") / "bin/python"
    python = new_environment(tmp_path, wheel, python=python)
    script = """
import sys
sys.path.append(sys.argv[1])
import stoker as sk
from videos import read_numbers
fields = {"video": sk.Video("path", sk.At([7, 30]))}
batch = next(iter(sk.Loader(sk.open([sys.argv[2]]), fields, map=lambda sample: sample)))
print(read_numbers(batch["video"][0])[1].tolist())
"""
    arguments = ["-c", script, ROOT / "tests/python", numbered[3]]
    assert run(python, *arguments, env=outside_the_checkout()) == "[7, 30]\n"


def test_the_frame_tests_pass(wheel, tmp_path):
    major = SOURCES["ffmpeg"]["version"].partition(".")[0]
    assert_frame_tests_pass(new_environment(tmp_path, wheel), conda_ffmpeg(major))


def test_stores_and_volumes_mount_with_and_without_root(wheel, tmp_path):
    path = f"{Path(minio_program()).parent}:{os.environ['PATH']}"  # It may lie in the tests' own environment.
    assert_tests_pass(
        new_environment(tmp_path, wheel), "tests/python/test_mount.py", "-m", "not slow", PATH=path
    )


def test_bench_runs_without_ffmpeg(bare, numbered):
    result = json.loads(bare("-m", "stoker", "bench", numbered[0].parent, "--seconds", 1, "--json"))
    assert result["samples_per_second"] > 0


@pytest.fixture(scope="module")
def secure_s3(s3, tmp_path_factory):
    """The variables that lead to the S3 server over TLS, and its certificate."""
    folder = tmp_path_factory.mktemp("tls")
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    run(*make.split(), "-keyout", key, "-out", certificate)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with FaultProxy(s3.port, tls) as proxy:
        yield s3.environment | {"AWS_ENDPOINT_URL": proxy.endpoint}, certificate


@pytest.mark.parametrize("distribution", [*CERTIFICATE_PLACES, None])
def test_s3_over_https_trusts_the_systems_certificates(bare, s3, secure_s3, numbered, distribution):
    variables, certificate = secure_s3
    url = s3.put(f"{s3.bucket()}/3.mp4", numbered[3].read_bytes())
    command = ["-c", f"import stoker; print(len(stoker.VideoReader('{url}')[:]))"]
    if distribution is None:
        assert "certificate" in bare(*command, variables=variables, status=1)
    else:
        assert (
            bare(*command, variables=variables, etc={CERTIFICATE_PLACES[distribution]: certificate}) == "43\n"
        )


def test_packs_are_made_and_only_video_needs_the_ffmpeg_program(bare, python, numbered, tmp_path):
    pack = ["-m", "stoker", "pack", numbered[0].parent]
    for form in ("frames", "copy"):
        bare(*pack, tmp_path / form, "--as", form)
    assert "needs an H.264 encoder" in bare(*pack, tmp_path / "refused", status=1)
    run(python, *pack, tmp_path / "video", env=outside_the_checkout())
    for form in ("frames", "copy", "video"):
        assert videos_shown(sk.open(tmp_path / form)) == list(range(12))


@pytest.mark.parametrize("form", ["video", "frames", "copy"])
def test_a_kept_pack_opens(bare, form):
    tests = ROOT / "tests/python"
    script = f"""
import sys
sys.path.append("{tests}")
import packs, stoker
print(packs.videos_shown(stoker.open("{tests}/pack_version_1/{form}")))
"""
    assert bare("-c", script) == "[0, 1, 2]\n"


TOGETHER = """
import importlib, os, sys
packages, tests, path, flags, *order = sys.argv[1:]
sys.path += [packages, tests]
sys.setdlopenflags(os.RTLD_NOW | int(flags))
for name in order:
    importlib.import_module(name)
sys.setdlopenflags(os.RTLD_NOW)

import av, cv2, numpy as np, stoker, torch, torchcodec.decoders
from videos import read_numbers

assert stoker.__file__.startswith(sys.prefix)
capture = cv2.VideoCapture(path)
fields = {"video": stoker.Video("path", stoker.Clip(43))}
loader = stoker.Loader(stoker.open([path]), fields, framework="torch")
for frames in [
    np.stack([frame.to_ndarray(format="rgb24") for frame in av.open(path).decode()]).transpose(0, 3, 1, 2),
    np.stack([capture.read()[1] for _ in range(43)]).transpose(0, 3, 1, 2),
    next(iter(loader))["video"][0].numpy(),
    torchcodec.decoders.VideoDecoder(path)[:].numpy(),
]:
    assert read_numbers(frames)[1].tolist() == list(range(43))
try:
    stoker.VideoReader(b"no video")
except stoker.DataError:
    print("fine")
"""
OTHERS = ["torch", "torchcodec", "av", "cv2"]
# Every set of libraries that can be there before Stoker is: torchcodec imports torch.
EARLIER = [
    names
    for count in range(len(OTHERS) + 1)
    for names in itertools.combinations(OTHERS, count)
    if "torch" in names or "torchcodec" not in names
]


@pytest.fixture(scope="module")
def together(wheel, numbered, tmp_path_factory):
    python = new_environment(tmp_path_factory.mktemp("together"), wheel, "opencv-python-headless")
    places = [sysconfig.get_path("platlib"), ROOT / "tests/python", numbered[3]]  # The tests' own torch.
    return lambda flags, *order: run(
        python, "-c", TOGETHER, *places, flags, *order, env=outside_the_checkout()
    )


@pytest.mark.parametrize("earlier", EARLIER, ids=lambda names: "-".join([*names, "stoker"]))
def test_one_process_with_other_copies_of_ffmpeg(together, earlier):
    assert together(os.RTLD_LOCAL, *earlier, "stoker", *reversed(OTHERS)) == "fine\n"


@pytest.mark.parametrize("order", [("stoker", "av"), ("av", "stoker")], ids="-".join)
def test_also_when_symbols_are_shared_with_the_whole_process(together, order):
    assert together(os.RTLD_GLOBAL, *order) == "fine\n"


def test_its_ffmpeg_drives_the_pretended_gpu(wheel, tmp_path):
    run(sys.executable, "-m", "zipfile", "--extract", wheel, tmp_path)
    variables = {**gpu.environment(), "PYTHONPATH": str(tmp_path), "STOKER_TESTS_WHEEL": "1"}
    assert run(sys.executable, "-c", "import stoker; print(stoker.__file__)", env=variables).startswith(
        str(tmp_path)
    )
    run(sys.executable, "-m", "pytest", "-q", *ROOT.glob("tests/python/pretended_*.py"), env=variables)
