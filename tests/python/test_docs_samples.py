"""Every Python, YAML and shell sample of the manual. A page's samples run in turn, in a folder of its own.

A new sample needs nothing here, as long as manual_world.py has the files and names that it uses.
"""

import ast
import contextlib
import functools
import inspect
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import manual_command
import manual_world
import mounts
import pytest
import spark_cluster
import torch
import yaml
from manual import PAGES, ROOT, Sample, samples_of
from s3_server import running_s3

import stoker as sk
from stoker import cli
from stoker._fields import MediaField

# A sample that matches one of these is checked against the real signatures and parsers, and is not run.
NOT_RUN = {
    "needs a GPU": r'device="cuda"|nvidia\.dali',
    "needs a cluster or Docker": r"job k8s (?s:.*)--submit|^(kubectl|docker) ",
    "needs a language model": r"STOKER_DRAFT_ENDPOINT",
    "needs root and RDMA": r"nfsconf|proto=rdma",
    "builds or installs": r"^(\./run|pip|cmake) ",
    "is a benchmark": r"benchmarks/",
}
SPARK = r"spark-submit|spark="
SLOW = rf"^torchrun |torchcodec|{SPARK}"
PROGRAMS = {"stoker", "torchrun", "spark-submit", "mkdir", "ffprobe", "fusermount3"}
LANGUAGES = {"python", "yaml", "sh"}
# test_recipe_snippets.py gives these their own data, and judges their batches.
RUN_ELSEWHERE = {"recipes.md"}

SAMPLES = {page: [one for one in samples_of(page) if one.language in LANGUAGES] for page in PAGES}


def matches(pattern, sample):
    return bool(re.search(pattern, sample.code, re.MULTILINE))


def can_run(sample):
    return not any(matches(pattern, sample) for pattern in NOT_RUN.values())


def commands_of(sample):
    return [
        words for line in sample.code.replace("\\\n", " ").splitlines() if (words := shlex.split(line, True))
    ]


def check_shell(sample):
    subprocess.run(["bash", "-n"], input=sample.code, text=True, check=True)
    for words in commands_of(sample):
        if words[0] == "./run":
            assert f" ./run {words[1]} " in (ROOT / "run").read_text()
        for start, word in enumerate(words):
            if (word == "stoker" and words[start - 1 : start] in ([], ["-m"])) or "stoker.__main__" in word:
                rest = words[start + 1 :]
                cli._parse(rest[: rest.index(">")] if ">" in rest else rest)


def check_python(sample):
    for node in ast.walk(ast.parse(sample.code)):
        if isinstance(node, ast.Call) and re.fullmatch(r"sk\.\w+", name := ast.unparse(node.func)):
            keywords = {keyword.arg: None for keyword in node.keywords}
            inspect.signature(getattr(sk, name[3:])).bind(*node.args, **keywords)


CHECKS = {"sh": check_shell, "python": check_python}


class Reader:
    """Someone who tries a page's samples."""

    def __init__(self, folder, s3):
        self.folder, self.s3 = folder, s3
        self.names = manual_world.prelude()
        self.data = self.names["data"]

    def try_sample(self, sample):
        sample = sample._replace(code=manual_world.localised(sample.code, self.folder, self.s3))
        if sample.file_name:
            Path(sample.file_name).write_text(sample.code)
        getattr(self, f"_{sample.language}")(sample)

    def _python(self, sample):
        before = dict(self.names)
        with one_rank() if "torch.distributed" in sample.code else contextlib.nullcontext():
            exec(compile(sample.code, sample.place, "exec"), self.names)
        made = {name: value for name, value in self.names.items() if before.get(name) is not value}
        # Loaders and fields do nothing until they are asked.
        loaders = [value for value in made.values() if isinstance(value, sk.Loader)]
        if not loaders:
            fields = made.get("fields") or {n: v for n, v in made.items() if isinstance(v, MediaField)}
            loaders = [sk.Loader(self.data, fields, order=made.get("order"))] if fields else []
        for loader in loaders:
            assert_gives_a_batch(loader)

    def _yaml(self, sample):
        path = Path(sample.file_name or "sample.yaml")
        if not sample.file_name:
            whole = yaml.safe_load(Path("train.yaml").read_text())
            lacking = [key for key in ("version", "data", "fields") if not matches(f"^{key}:", sample)]
            path.write_text(sample.code + yaml.safe_dump({key: whole[key] for key in lacking}))
        with sk.load_pipeline(path) as loader:
            assert_gives_a_batch(loader)

    def _sh(self, sample):
        assert {words[0] for words in commands_of(sample)} <= PROGRAMS, "add it to PROGRAMS or NOT_RUN"
        rendezvous = f"--rdzv-backend=c10d --rdzv-conf=store_type=file --rdzv-endpoint={self.folder}/ranks"
        code = re.sub(
            r"--nproc-per-node \d+", f"--nproc-per-node 2 --local-addr=127.0.0.1 {rendezvous}", sample.code
        )
        settings = " ".join(f"--conf {name}={value}" for name, value in spark_cluster.SETTINGS.items())
        code = code.replace("--master yarn", f"--master 'local[2]' {settings}")
        script = f"""
            python() {{ {sys.executable} "$@"; }}
            spark-submit() {{ "$SPARK_HOME/bin/spark-submit" "$@"; }}
            stoker() {{ {sys.executable} {manual_command.__file__} "$@"; }}
            torchrun() {{ {sys.executable} -m torch.distributed.run "$@"; }}
            {code.replace("-m stoker", manual_command.__file__)}"""
        subprocess.run(["bash", "-exc", script], check=True, timeout=600)


def assert_gives_a_batch(loader):
    assert len(next(iter(loader)).info.rows) > 0 and loader.errors == []


@contextlib.contextmanager
def one_rank():
    """It stands in for a sample's own group, which needs torchrun."""
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        with mock.patch("torch.distributed.init_process_group"):
            yield
    finally:
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    files, scratch = tmp_path_factory.mktemp("world"), tmp_path_factory.mktemp("scratch")
    manual_world.write_files(files, scratch)
    # A server of its own, since the buckets have the manual's names.
    with running_s3(tmp_path_factory.mktemp("buckets")) as s3:
        manual_world.fill_buckets(s3, files, scratch)
        keys = f"aws_access_key_id = {s3.access_key}\naws_secret_access_key = {s3.secret_key}\n"
        (files / "credentials").write_text(f"[research]\n{keys}")
        yield files, s3


@pytest.fixture
def reader(world, tmp_path, monkeypatch):
    files, s3 = world
    folder = shutil.copytree(files, tmp_path / "home")
    monkeypatch.chdir(folder)
    variables = s3.environment | {"AWS_SHARED_CREDENTIALS_FILE": str(folder / "credentials")}
    variables |= {"GLOO_SOCKET_IFNAME": "lo", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    for name, value in (variables | {"STOKER_PIPELINE": "train.yaml", "STOKER_JOB": "job"}).items():
        monkeypatch.setenv(name, value)
    with contextlib.ExitStack() as stack:
        serve = functools.partial(sk.serve_metrics, port=0)
        monkeypatch.setattr(sk, "serve_metrics", lambda *a, **k: stack.enter_context(serve(*a, **k)))
        stack.callback(mounts.unmount, folder / "mnt/clips")
        made = Reader(folder, s3)
        stack.callback(made.names.clear)
        yield made


def runs():
    for page, samples in SAMPLES.items():
        whole = [] if page in RUN_ELSEWHERE else list(filter(can_run, samples))
        quick = [sample for sample in whole if not matches(SLOW, sample)]
        if quick:
            yield pytest.param(quick, id=page)
        if quick != whole:
            yield pytest.param(whole, id=f"{page} in full", marks=pytest.mark.slow)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("samples", list(runs()))
def test_a_pages_samples_run(samples, reader, request):
    if any(matches(SPARK, sample) for sample in samples):
        reader.names["session"] = request.getfixturevalue("spark")
    for sample in samples:
        print(sample.place)
        reader.try_sample(sample)


def test_every_sample_fits_the_signatures_and_flags():
    everything = [sample for samples in SAMPLES.values() for sample in samples]
    for sample in everything:
        print(sample.place)
        assert sample.language in CHECKS or can_run(sample)
        CHECKS.get(sample.language, id)(sample)
    assert [why for why, pattern in NOT_RUN.items() if not any(matches(pattern, s) for s in everything)] == []


def test_no_sample_hides_behind_another_language():
    others = {sample.language for page in PAGES for sample in samples_of(page)} - LANGUAGES
    assert others <= {"", "text", "json", "cpp"}


@pytest.mark.parametrize(
    ("language", "code", "error"),
    [
        ("python", 'field = sk.Video("nothing", sk.Clip(2))', ValueError),
        ("python", 'url = "https://elsewhere.example/a.csv"', AssertionError),
        ("yaml", "batch_sise: 2\n", sk.PipelineError),
        ("sh", "stoker check nothing.yaml", subprocess.CalledProcessError),
        ("sh", "ffprobe /elsewhere/clip.mp4", AssertionError),
        ("sh", "rm clip.mp4", AssertionError),
    ],
)
def test_a_wrong_sample_fails(reader, language, code, error):
    with pytest.raises(error):
        reader.try_sample(Sample("wrong.md:1", language, code))


def test_a_wrong_sample_that_is_not_run_fails():
    with pytest.raises(TypeError, match="gpu"):
        check_python(Sample("", "python", "sk.Loader(data, fields, gpu=0)"))
    with pytest.raises(SystemExit):
        check_shell(Sample("", "sh", "stoker job list --volume a:/b"))
