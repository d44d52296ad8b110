"""The programs of `stoker job spark`, under a real spark-submit."""

import json
import os
import subprocess
import sys

import deltalake
import numpy as np
import pyarrow as pa
import pytest
import torch
import yaml
from fault_proxy import FaultProxy, s3_error
from job_files import AWKWARD_NAME, command_for, of_kind, write_manifest, write_pipeline
from pods import command_and_variables
from spark_cluster import SETTINGS, spark_environment
from videos import read_numbers

import stoker as sk
import stoker.spark

pytestmark = pytest.mark.slow
OPTIONS = [f"--conf={name}={value}" for name, value in SETTINGS.items()]


@pytest.fixture
def job(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name, value in spark_environment(tmp_path).items():
        monkeypatch.setenv(name, value)
    return command_for(capsys)


def test_a_delta_table_becomes_a_pack_on_s3_that_a_model_trains_on(job, tmp_path, numbered, s3, monkeypatch):
    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)
    clips = s3.upload(numbered[0].parent)
    paths = [f"{clips}/{path.name}" for path in numbered] + [s3.put(f"{clips}/bad.mp4", b"no video")]
    rows = {"path": paths, "label": [n % 2 for n in range(13)], "split": ["train"] * 11 + ["test", "train"]}
    deltalake.write_deltalake(tmp_path / "table", pa.table(rows))
    deltalake.write_deltalake(tmp_path / "table", pa.table(rows).slice(5, 2), mode="append")
    source = {"source": s3.upload(tmp_path / "table"), "version": 0}
    conditions = [{"column": "split", "is": "train"}, {"probe": "frames", "min": 43}]
    pipeline = write_pipeline(tmp_path / "a.yaml", source, filter=conditions, pack={"short_side": 48})
    dest = f"{s3.bucket()}/{AWKWARD_NAME}"

    ran = job(
        "spark",
        pipeline,
        dest,
        "--check",
        "--submit",
        "--json",
        "--",
        "--master=local-cluster[2,1,1024]",
        *OPTIONS,
    )
    assert ran.status == 0, ran.err
    assert ran.facts["outcome"]["hosts"] and s3.secret_key not in ran.out + ran.err
    report = json.loads(s3.get(f"{dest}/reports/version-1.json"))
    assert (report["source"]["versions"], report["pack"]["rows"]) == ([0], 8)
    assert list(report["filter"]["dropped"].values()) == [1, 3]
    assert [(error["row"], error["path"]) for error in report["filter"]["unreadable"]] == [(12, paths[-1])]
    assert [report["filter"]["media"]["frames"][key] for key in ("min", "max")] == [43, 50]
    assert not [
        one
        for one in s3.client.list_objects_v2(Bucket=s3.place(dest)["Bucket"])["Contents"]
        if ".stoker-" in one["Key"]
    ]

    pack = sk.open(dest, format="pack")
    assert pack.fingerprint == sk.load_pipeline(pipeline).data.fingerprint
    loader = sk.load_pipeline(pipeline, data=pack, batch_size=8, framework="torch")
    (batch,) = loader
    assert read_numbers(batch["video"] * 255)[0][:, 0].tolist() == list(range(3, 11))
    model = torch.nn.LazyLinear(2)
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    for _ in range(40):
        (batch,) = loader
        scores = model(batch["video"][:, 0, 0, 5] - 0.5)  # A row of the bars that spell the video's number.
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(scores, batch["label"]).backward()
        optimizer.step()
    assert torch.equal(scores.argmax(1), batch["label"])


def test_an_unreachable_store_fails_the_check_with_its_cause(job, tmp_path, numbered):
    pipeline = write_pipeline(tmp_path / "a.yaml", write_manifest(tmp_path / "a.csv", numbered))
    ran = job("spark", pipeline, "s3://packs/a", "--check", "--submit", "--", "--master=local[1]", *OPTIONS)
    assert ran.status == 1 and ran.out.startswith("FAILED: s3://packs/a"), ran.err
    assert os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2] in ran.out and "connect" in ran.out.lower()


def test_a_workflows_own_steps_prepare_and_check_a_growing_source(job, tmp_path, numbered):
    manifest = write_manifest(tmp_path / "a.csv", numbered[:3])
    dest = tmp_path / "volume" / AWKWARD_NAME
    options = (
        f"--argo={dest}",
        "--schedule=@daily",
        f"--claim=data:{dest.parent}",
        "--cpu=1",
        "--offline",
        "--json",
    )
    pipeline = write_pipeline(tmp_path / "a.yaml", manifest, pack={"as": "copy"})
    manifests = job("k8s", pipeline, "--image=a", *options, "--", "t.py").facts["manifests"]
    sk.pack(manifest, dest, as_="copy", measure=False)
    write_manifest(manifest, numbered[:5])
    templates = of_kind(manifests, "CronWorkflow")["spec"]["workflowSpec"]["templates"]
    steps = {template["name"]: template for template in templates}
    (root := tmp_path / "pod").mkdir()
    (root / "files").mkdir()
    (root / "scratch").mkdir()

    def run(step):
        command, _ = command_and_variables(steps[step]["container"], {"status.podIP": "127.0.0.1"})
        program = (
            [sys.executable, "-m", "stoker"]
            if step == "check"
            else [f"{os.environ['SPARK_HOME']}/bin/{command[0]}"]
        )
        words = [word.replace("/stoker/", f"{root}/") for word in command[1:]]
        done = subprocess.run([*program, *words], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    (root / "files/prepare.py").write_text(of_kind(manifests, "ConfigMap")["data"]["prepare.py"])
    run("prepare")
    output = steps["prepare"]["outputs"]["parameters"][0]["valueFrom"]["path"]
    version = (root / output.removeprefix("/stoker/")).read_text()
    pinned = yaml.safe_load(
        steps["pin"]["resource"]["manifest"].replace("{{inputs.parameters.version}}", version)
    )
    (root / "files/pipeline.yaml").write_text(pinned["data"]["pipeline.yaml"])
    run("check")
    data = sk.load_pipeline(root / "files/pipeline.yaml").data
    assert (data.version, len(data)) == (2, 5)


def test_the_check_names_what_executors_lack(spark, tmp_path, numbered, s3, monkeypatch):
    data = sk.open(numbered)
    with FaultProxy(s3.port) as proxy:
        storage, dest = s3.storage | {"endpoint": proxy.endpoint}, f"{s3.bucket()}/pack"
        assert len(stoker.spark.check(spark, data, dest, storage=storage)) == 1

        def deny_executors(request):
            is_theirs = request.method == "PUT" and request.path.count("-") > 3
            return s3_error(403, "AccessDenied") if is_theirs else request.forward()

        proxy.rule = deny_executors
        with pytest.raises(sk.Error, match=r"on the executor .*AccessDenied"):
            stoker.spark.check(spark, data, dest, storage=storage)
    assert s3.client.list_objects_v2(Bucket=s3.place(dest)["Bucket"])["KeyCount"] == 0
    with pytest.raises(sk.Error, match="is no pack"):
        stoker.spark.check(spark, data, numbered[0].parent)

    # Paths that are another folder in each process, as a mount that only the driver has.
    (tmp_path / "0.mp4").write_bytes(numbered[0].read_bytes())
    monkeypatch.chdir(tmp_path)
    assert stoker.spark.check(spark, data, "relative")
    with pytest.raises(sk.Error, match="the destination is not the driver's"):
        stoker.spark.check(spark, data, "/proc/self/cwd/pack")
    local = sk.open(["/proc/self/cwd/0.mp4"])
    with pytest.raises(sk.Error, match=r"on the executor .*the source is out of reach"):
        stoker.spark.check(spark, local, tmp_path / "pack")
    with pytest.raises(sk.Error, match="though the driver can"):
        stoker.spark.sift(spark, local, [{"probe": "readable"}], describe="path")
    monkeypatch.setattr(sk._core, "version", "9.9")
    with pytest.raises(sk.Error, match=f"has Stoker {sk.__version__}; install Stoker 9.9"):
        stoker.spark.check(spark, data, tmp_path / "pack")


def test_sifting_keeps_the_rows_that_a_pipeline_file_keeps(spark, tmp_path, numbered):
    paths = list(map(str, numbered))
    cells = {
        "path": paths[:6],
        "more": [paths[n : n + 2] for n in range(5, 10)] + [[]],
        "label": list(range(6)),
    }
    conditions = [
        {"column": "label", "is_not": 2},
        {"probe": "frames", "column": "more", "min": 46, "below": 50},
    ]
    pipeline = write_pipeline(tmp_path / "a.yaml", {"source": cells}, filter=conditions)
    sifted = stoker.spark.sift(spark, sk.open(cells), conditions, describe="path")
    np.testing.assert_array_equal(sifted.data["label"], sk.load_pipeline(pipeline).data["label"])
    assert sifted.data["label"].tolist() == [1, 3] and sifted.media["frames"]["max"] == 43
    assert stoker.spark.sift(spark, sifted.data, describe="more").media["frames"]["max"] == 49
    with pytest.raises(sk.Error, match="nothing to pack: 0 of 6 rows kept; 6 fail"):
        stoker.spark.sift(spark, sk.open(cells), [{"column": "label", "min": 9}], describe="path")
