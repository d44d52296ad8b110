"""The ways in which Stoker is installed and built for other machines."""

from pathlib import Path

import pytest
from installing import ROOT, assert_frame_tests_pass, conda_ffmpeg, new_environment, outside_the_checkout, run

import stoker as sk


def test_the_cpp_example_builds_against_the_installed_library(numbered, tmp_path):
    run("cmake", "--install", ROOT / "build/release", "--prefix", tmp_path / "prefix")
    run(
        "cmake",
        "-GNinja",
        "-S",
        ROOT / "examples/cpp",
        "-B",
        tmp_path,
        f"-DCMAKE_PREFIX_PATH={tmp_path}/prefix",
    )
    run("cmake", "--build", tmp_path)
    printed = dict(
        line.split() for line in run(tmp_path / "mean_brightness", numbered[0].parent).splitlines()
    )

    video = sk.Video("path", sk.Clip(16, stride=4), [sk.RandomResizedCrop(224), sk.Flip()])
    loader = sk.Loader(sk.open(numbered[0].parent), {"video": video, "path": "path"})
    expected = {batch["path"][0]: batch["video"].mean() for batch in loader}
    assert {path: float(mean) for path, mean in printed.items()} == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("source", [str(ROOT), f"git+{ROOT.as_uri()}"], ids=["path", "git"])
def test_pip_install(numbered, tmp_path, source):
    new_environment(tmp_path, source)
    run(tmp_path / "bin/stoker", "preview", numbered[0].parent, cwd=tmp_path, env=outside_the_checkout())
    assert (tmp_path / "preview.png").read_bytes().startswith(b"\x89PNG")
    installed = {path.name for path in tmp_path.glob("lib/*/site-packages/stoker/*")}
    assert {"py.typed", "_core.pyi", "pipeline.schema.json"} <= installed


@pytest.mark.slow
def test_pip_install_against_ffmpeg_8_and_a_recent_fmt(tmp_path):
    prefix = conda_ffmpeg(8)
    quickly = "--config-settings=cmake.define.CMAKE_CXX_FLAGS_RELEASE=-Og"
    places = {"PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig", "fmt_DIR": f"{prefix}/lib/cmake/fmt"}
    python = new_environment(tmp_path, ROOT, quickly, **places)
    [extension] = tmp_path.glob("lib/*/site-packages/stoker/_core.*.so")
    libraries = run("ldd", extension)
    assert f"=> {prefix}/lib/libavcodec.so.62 " in libraries
    assert f"=> {prefix}/lib/libfmt.so." in libraries
    assert_frame_tests_pass(python, prefix)


@pytest.mark.slow
def test_the_neon_kernel_under_emulation(tmp_path):
    for library in ("hwy", "fmt"):
        (tmp_path / library).symlink_to(f"/usr/include/{library}")
    gtest = Path("/usr/src/googletest/googletest")
    includes = [
        f"-I{folder}" for folder in (tmp_path, ROOT / "src", ROOT / "include", gtest, gtest / "include")
    ]
    base = [path for path in ROOT.glob("src/base/*.cpp") if path.stem not in ("machine", "text")]
    sources = [
        *ROOT.glob("src/transform/*.cpp"),
        *ROOT.glob("src/device/*.cpp"),
        *base,
        ROOT / "tests/cpp/kernel_test.cpp",
    ]
    flags = [
        "-std=c++20",
        "-O2",
        "-ffp-contract=off",
        "-static",
        # Drops what the kernel does not call, and with it the need for other libraries.
        "-ffunction-sections",
        "-Wl,--gc-sections",
        "-DFMT_HEADER_ONLY",
        "-DHWY_COMPILE_ONLY_STATIC",
    ]
    framework = [gtest / "src/gtest-all.cc", gtest / "src/gtest_main.cc"]
    run("aarch64-linux-gnu-g++", *flags, *includes, *sources, *framework, "-o", tmp_path / "kernel_test")
    assert "Checking NEON" in run("qemu-aarch64", tmp_path / "kernel_test")
