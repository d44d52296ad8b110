"""What `stoker job` writes, without a cluster and without Spark."""

import ast
import json
import re
import runpy
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from unittest import mock

import deltalake
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from job_files import (
    AWKWARD,
    AWKWARD_NAME,
    FIELDS,
    command_for,
    of_kind,
    write_figures,
    write_manifest,
    write_pipeline,
)
from pods import command_and_variables

import stoker as sk
from stoker.cli import main
from stoker.cli.job import capacity

QUICK = ("--image=registry.example/train:1", "--seconds=0.05")
GIB = 2**30


@pytest.fixture
def job(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))  # No kubectl or spark-submit is within reach.
    monkeypatch.setitem(sys.modules, "pyspark", None)
    return command_for(capsys)


@pytest.fixture
def pipeline(tmp_path, numbered):
    write_manifest(tmp_path / "clips.csv", numbered)
    return write_pipeline(tmp_path / "My Run_2.yaml", "clips.csv", shuffle=True).name


def manifests_of(job, pipeline, *options, script=("train.py",)):
    ran = job("k8s", pipeline, *QUICK, *options, "--", *script)
    assert ran.status == 0, ran.err
    return list(yaml.safe_load_all(ran.out))


def pod_of(manifests):
    return of_kind(manifests, "Job")["spec"]["template"]["spec"]


def mounted(manifests, folder):
    (folder := folder / "elsewhere").mkdir(exist_ok=True)
    (folder / "pipeline.yaml").write_text(of_kind(manifests, "ConfigMap")["data"]["pipeline.yaml"])
    return folder / "pipeline.yaml"


def constants_of(program):
    nodes = [node for node in ast.parse(program).body if isinstance(node, ast.Assign)]
    return {node.targets[0].id: ast.literal_eval(node.value) for node in nodes}


def append_to_table(folder, videos):
    rows = pa.table({"path": list(map(str, videos)), "label": [0] * len(videos)})
    deltalake.write_deltalake(folder, rows, mode="append")


def test_the_mounted_pipeline_gives_the_same_batches_wherever_it_lies(job, tmp_path, numbered):
    (home := tmp_path / AWKWARD_NAME).mkdir()
    shutil.copy(numbered[0], home / "own.mp4")
    write_manifest(home / "1e3", numbered)
    (home / "train.yaml").write_text(
        """
        version: 1
        data:  # old key: hunter2
          - {source: "1e3", format: csv}
          - source: {path: [own.mp4], label: [7]}
        filter: [{column: label, is_not: 1}]
        fields:
          no: &video {type: Video, column: path, frames: {type: Clip, n: 0x2}, ops: [{type: Flip, p: 5e-1}]}
          "1e3": {<<: *video, dtype: float32, mean: [.5, 0.5, 0.5], start: }
          "{{label}}": label
        order: {type: Buckets, by: [label], batch_size: {[0]: 3, [2]: 2, [7]: 1}}
        drop_last: no
        seed: 1_000
        """
    )
    manifests = manifests_of(job, home / "train.yaml")
    there = mounted(manifests, tmp_path)
    assert "hunter2" not in there.read_text()
    pairs = list(zip(sk.load_pipeline(there), sk.load_pipeline(home / "train.yaml"), strict=True))
    assert len(pairs) == 5
    for got, wanted in pairs:
        assert list(got) == ["no", "1e3", "{{label}}"]
        for name in got:
            np.testing.assert_array_equal(got[name], wanted[name])


def test_the_script_gets_its_arguments_and_variables_as_they_were_typed(job, pipeline):
    settings = [f"--env=V{n}={text}" for n, text in enumerate(AWKWARD)]
    script = ["train.py", *AWKWARD, pipeline, f"--data={pipeline}", "--json"]
    manifests = manifests_of(job, pipeline, "--offline", *settings, script=script)
    assert of_kind(manifests, "Job")["metadata"]["name"] == "my-run-2"
    command, variables = command_and_variables(pod_of(manifests)["containers"][0], {"status.podIP": "::1"})
    inside = variables["STOKER_PIPELINE"]
    assert command[command.index("train.py") + 1 :] == [*AWKWARD, inside, f"--data={inside}", "--json"]
    assert [variables[f"V{n}"] for n in range(len(AWKWARD))] == AWKWARD


def test_argo_finds_only_our_own_tags_and_its_steps_get_text_as_it_was_typed(job, tmp_path, numbered):
    (home := tmp_path / AWKWARD_NAME).mkdir()
    pipeline = write_pipeline(home / "train.yaml", write_manifest(home / "clips.csv", numbered))
    dest, text = f"s3://packs/{AWKWARD_NAME}", "".join(AWKWARD)
    options = "--offline", f"--argo={dest}", f"--env=TEXT={text}", "--bandwidth=1GB/s"
    workflow = of_kind(manifests_of(job, pipeline, *options, script=["t.py", *AWKWARD]), "Workflow")
    values = {"workflow.name": "run", "workflow.uid": "7", "inputs.parameters.version": "3"}
    values["tasks.prepare.outputs.parameters.version"] = "3"
    # As Argo does it: in the JSON, from each two opening braces to the next two closing ones.
    spec = json.loads(re.sub(r"\{\{(.*?)\}\}", lambda found: values[found[1]], json.dumps(workflow["spec"])))
    steps = {template["name"]: template for template in spec["templates"]}

    command, variables = command_and_variables(steps["prepare"]["container"], {"status.podIP": "::1"})
    assert (command[-1], variables["TEXT"]) == (dest, text)
    training = yaml.safe_load(steps["train"]["resource"]["manifest"])
    assert training["metadata"]["annotations"]["stoker/data-version"] == "3"
    container = training["spec"]["template"]["spec"]["containers"][0]
    command, variables = command_and_variables(container, {"status.podIP": "::1"})
    assert (command[-len(AWKWARD) :], variables["TEXT"]) == (AWKWARD, text)
    assert "--master-addr=run-0.run" in command
    pinned = yaml.safe_load(yaml.safe_load(steps["pin"]["resource"]["manifest"])["data"]["pipeline.yaml"])
    assert pinned["data"] == {"source": dest, "format": "pack", "version": "3"}


def test_a_table_is_pinned_unless_it_is_followed_or_scheduled(job, tmp_path, numbered):
    append_to_table(tmp_path / "table", numbered[:2])
    append_to_table(tmp_path / "table", numbered[2:5])
    pipeline = write_pipeline(tmp_path / "a.yaml", "table")
    followed = write_pipeline(tmp_path / "b.yaml", {"source": "table", "follow": True})
    pinned = manifests_of(job, pipeline)
    program = job("spark", pipeline).out
    append_to_table(tmp_path / "table", numbered[5:])
    assert len(sk.load_pipeline(mounted(pinned, tmp_path)).data) == 5
    assert of_kind(pinned, "Job")["metadata"]["annotations"]["stoker/data-version"] == "1"
    assert len(sk.open(**constants_of(program)["SOURCES"][0])) == 5

    assert sk.load_pipeline(mounted(manifests_of(job, followed), tmp_path)).data.follows
    nightly = manifests_of(job, pipeline, "--argo=s3://packs/a", "--schedule=0 2 * * *")
    constants = constants_of(of_kind(nightly, "ConfigMap")["data"]["prepare.py"])
    assert constants["PACK"]["append"]
    assert constants["SOURCES"] == constants_of(job("spark", pipeline, "--latest").out)["SOURCES"]
    assert constants["SOURCES"] == [{"source": str(tmp_path / "table")}]


def test_the_gate_of_followed_data_runs_without_a_process_group(job, tmp_path, numbered, monkeypatch, capsys):
    append_to_table(tmp_path / "table", numbered)
    manifests = manifests_of(job, write_pipeline(tmp_path / "a.yaml", {"source": "table", "follow": True}))
    command, variables = command_and_variables(pod_of(manifests)["initContainers"][0])
    monkeypatch.setenv("STOKER_PIN_DIR", f"{tmp_path}{variables['STOKER_PIN_DIR']}")
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    assert main(["check", str(mounted(manifests, tmp_path)), command[-1], "--readers=2"]) == 0
    assert "left out with --no-rollout" in capsys.readouterr().out


def test_requests_follow_the_figures_and_the_step(job, tmp_path):
    pipeline = write_pipeline(tmp_path / "a.yaml", "s3://clips/a.csv", memory="1GiB")
    options = "--offline", f"--measured={write_figures(tmp_path / 'bench.json')}", "--gpus=4", "--nodes=3"
    manifests = manifests_of(
        job, pipeline, *options, "--step-ms=100", "--env=AWS_ENDPOINT_URL=http://s3:9000"
    )
    # Each rank takes 20 samples a second: 2 cores, a quarter more, and one for the loop.
    resources = pod_of(manifests)["containers"][0]["resources"]
    assert resources["requests"] == {"cpu": "14", "memory": "18Gi", "ephemeral-storage": "2Gi"}
    assert resources["limits"] == {"nvidia.com/gpu": "4"}
    declared = of_kind(manifests, "Job")["metadata"]["annotations"]["stoker/bytes-per-second"]
    assert json.loads(declared) == {"http://s3:9000": 12 * 20 * 10**6}
    assert pod_of(manifests)["initContainers"][0]["args"][-2:] == ["--step-ms", "100"]

    given = manifests_of(job, pipeline, *options, "--cpu=2.5", "--memory=3GiB", "--cache=100GiB", "--limits")
    resources = pod_of(given)["containers"][0]["resources"]
    assert resources["requests"] == {"cpu": "2.5", "memory": "3Gi", "ephemeral-storage": "104Gi"}
    assert resources["limits"] == resources["requests"] | {"nvidia.com/gpu": "4"}
    assert "size: 100Gi" in mounted(given, tmp_path).read_text()


def test_a_cache_that_looks_ahead_reaches_the_pod(job, tmp_path):
    cache = {"path": "/nvme", "size": "50GiB", "epochs": 8}
    pipeline = write_pipeline(tmp_path / "a.yaml", "/data/a.csv", cache=cache)
    manifests = manifests_of(job, pipeline, "--offline", "--claim=clips:/data")
    in_pod = yaml.safe_load(mounted(manifests, tmp_path).read_text())["cache"]
    assert (in_pod["size"], in_pod["epochs"]) == ("50Gi", 8)


@pytest.mark.parametrize(
    ("source", "store"),
    [
        ("s3a://clips/a.csv", "s3://clips"),
        ("https://data.example/a/b.csv", "https://data.example"),
        ("volume:///data/fast.json/clips/a.json", "volume:///data/fast.json"),
        ("/data/clips/a.csv", "claim/inner"),
    ],
)
def test_a_store_has_one_name(job, tmp_path, source, store):
    options = ["--offline", "--bandwidth=1kB/s", "--claim=outer:/data", "--claim=inner:/data/clips"]
    options.append("--env=AWS_ENDPOINT_URL=https://s3.eu-west-1.amazonaws.com")  # Only written down.
    manifests = manifests_of(job, write_pipeline(tmp_path / "a.yaml", source), *options)
    declared = of_kind(manifests, "Job")["metadata"]["annotations"]["stoker/bytes-per-second"]
    assert json.loads(declared) == {store: 1000}


@pytest.mark.parametrize("has_torch", [True, False])
def test_a_pipeline_for_gpus_is_tried_without_one(job, tmp_path, numbered, monkeypatch, has_torch):
    if not has_torch:
        monkeypatch.setitem(sys.modules, "torch", None)
    fields = {"video": FIELDS["video"] | {"decoder": "nvdec", "dtype": "bfloat16"}}
    manifest = write_manifest(tmp_path / "a.csv", numbered)
    pipeline = write_pipeline(tmp_path / "a.yaml", manifest, fields=fields, device="cuda", framework="torch")
    assert constants_of(job("spark", pipeline).out)["MEDIA"] == ["path"]
    manifests = manifests_of(job, pipeline)
    there = yaml.safe_load(mounted(manifests, tmp_path).read_text())
    assert (there["fields"], there["device"], there["framework"]) == (fields, "cuda", "torch")
    for container in pod_of(manifests)["initContainers"] + pod_of(manifests)["containers"]:
        _, variables = command_and_variables(container, {"status.podIP": "::1"})
        assert variables["NVIDIA_DRIVER_CAPABILITIES"] == "compute,utility,video"


@pytest.mark.parametrize(
    ("keys", "gpus", "words"),
    [
        ({"device": "cuda"}, 1, "needs framework: torch"),
        ({"device": "cuda", "framework": "torch"}, 0, "--gpus is 0"),
        ({"fields": {"video": FIELDS["video"] | {"decoder": "nvdec"}}}, 0, "--gpus is 0"),
        ({"device": "cuda:0", "framework": "torch"}, 8, "so that each rank has its own"),
        ({"device": "cuda:1", "framework": "torch"}, 1, "so that each rank has its own"),
    ],
)
def test_a_device_that_the_pods_could_not_use_makes_no_job(job, tmp_path, keys, gpus, words):
    pipeline = write_pipeline(tmp_path / "a.yaml", "a.csv", **keys)
    ran = job("k8s", pipeline, *QUICK, "--offline", f"--gpus={gpus}", "--", "t.py")
    assert ran.status and not ran.out and words in ran.err


def test_each_rank_of_the_gate_takes_its_own_gpu(tmp_path, monkeypatch):
    import torch

    taken = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "set_device", taken.append)
    monkeypatch.setattr(
        torch.distributed, "rendezvous", lambda *_, **__: iter([[torch.distributed.HashStore()]])
    )
    for name, value in {
        "MASTER_ADDR": "127.0.0.1",
        "WORLD_SIZE": "8",
        "RANK": "7",
        "LOCAL_RANK": "3",
    }.items():
        monkeypatch.setenv(name, value)
    for device, wanted in [("cpu", []), ("cuda", [3])]:
        pipeline = write_pipeline(tmp_path / "a.yaml", "missing.csv", device=device, framework="torch")
        assert (main(["check", str(pipeline)]), taken) == (1, wanted)


def test_pods_are_given_what_a_volumes_nodes_need(job, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")  # Only written down.
    monkeypatch.delenv("AWS_ENDPOINT_URL_S3", raising=False)
    file = tmp_path / "fast.volume"
    pipeline = write_pipeline(tmp_path / "a.yaml", f"volume://{file}/clips/a.json")

    def made(*nodes):
        file.write_text(json.dumps({"stoker_volume": 1, "nodes": [{"location": node} for node in nodes]}))
        options = "--offline", "--json", "--bandwidth=1kB/s", f"--claim=home:{tmp_path}"
        facts = job("k8s", pipeline, *QUICK, *options, "--", "t.py").facts
        declared = of_kind(facts["manifests"], "Job")["metadata"]["annotations"]["stoker/bytes-per-second"]
        assert list(json.loads(declared)) == [f"volume://{file}"]
        container = pod_of(facts["manifests"])["initContainers"][0]
        endpoint = command_and_variables(container)[1].get("AWS_ENDPOINT_URL")
        return (
            [note.split()[2] for note in facts["notes"] if "--claim" in note],
            endpoint,
            "envFrom" in container,
        )

    assert made("beside", "/mnt/node1") == (["/mnt/node1"], None, False)
    assert made("beside", "s3://nodes/1") == ([], "http://127.0.0.1:9", True)


def test_notes_name_a_bundle_that_pods_lack_and_a_filter_that_each_would_repeat(job, tmp_path):
    data = {"source": "s3://clips/a.csv", "storage": {"ca_bundle": "ca.pem"}}
    pipeline = write_pipeline(tmp_path / "a.yaml", data, filter=[{"probe": "duration", "min": 2}])
    said = job("k8s", pipeline, *QUICK, "--offline", "--", "t.py").err
    assert f"pods see {tmp_path}/ca.pem only if" in said and "every rank probes every file" in said
    assert "probes" not in job("k8s", pipeline, *QUICK, "--offline", "--argo=s3://packs/a", "--", "t.py").err


def test_a_secret_is_refused_however_it_would_be_escaped(job, pipeline, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "pa$$word\\1")
    ran = job("k8s", pipeline, *QUICK, "--offline", "--", "t.py", "pa$$word\\1")
    assert (ran.status, ran.out) == (2, "") and "value of AWS_SECRET_ACCESS_KEY" in ran.err
    reference = "--conf=spark.kubernetes.executor.secretKeyRef.AWS_SECRET_ACCESS_KEY=aws:secret"
    assert manifests_of(job, pipeline, "--offline", "--argo=s3://packs/a", f"--spark-option={reference}")


def test_benchs_own_output_serves_as_figures(job, pipeline, tmp_path, capsys):
    assert main(["bench", pipeline, "--seconds=0.05", "--json"]) == 0
    (tmp_path / "bench.json").write_text(bench := capsys.readouterr().out)
    measured = job("k8s", pipeline, *QUICK, "--measured=bench.json", "--json", "--", "t.py").facts["measured"]
    assert measured["cpu_ms_per_sample"] == json.loads(bench)["cpu_ms_per_sample"]
    assert measured["samples_per_batch"] == 2


def test_a_remote_set_is_measured_and_its_keys_stay_out(job, tmp_path, numbered, s3):
    folder = s3.upload(numbered[0].parent)
    manifest = s3.put(
        f"{folder}/a.csv", write_manifest(tmp_path / "a.csv", [p.name for p in numbered]).read_bytes()
    )
    cache = {"path": tmp_path / "never", "size": "500GB"}
    pipeline = write_pipeline(tmp_path / "a.yaml", {"source": manifest, "storage": s3.storage}, cache=cache)
    ran = job("k8s", pipeline, *QUICK, "--json", "--", "t.py")
    manifests, measured = ran.facts["manifests"], ran.facts["measured"]
    sizes = [path.stat().st_size for path in numbered]
    assert measured["data_bytes"] == pytest.approx(sum(sizes))
    assert measured["bytes_per_sample"] > 0 and not (tmp_path / "never").exists()
    annotations = of_kind(manifests, "Job")["metadata"]["annotations"]
    assert annotations["stoker/cache-bytes-per-pod"] == str(GIB)  # The data needs no more.
    assert list(json.loads(annotations["stoker/bytes-per-second"])) == [s3.endpoint]
    assert pod_of(manifests)["containers"][0]["envFrom"] == [{"secretRef": {"name": "stoker-storage"}}]
    assert "stoker-storage needs AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY" in ran.err

    others = job("spark", pipeline), job("k8s", pipeline, *QUICK, f"--argo={folder}.pack", "--", "t.py")
    for one in (ran, *others):
        assert one.status == 0 and s3.secret_key not in one.out + one.err and s3.access_key not in one.out
    leaking = job("k8s", pipeline, *QUICK, "--", "t.py", f"--secret={s3.secret_key}")
    assert (leaking.status, leaking.out) == (2, "") and "value of AWS_SECRET_ACCESS_KEY" in leaking.err


@pytest.mark.parametrize("form", ["pack", "tar", "parquet"])
def test_media_within_shards_are_sized_and_their_store_is_named(
    job, tmp_path, numbered, s3, monkeypatch, form
):
    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)
    (folder := tmp_path / "data").mkdir()
    if form == "pack":
        sk.pack(numbered, folder, as_="copy", measure=False)
    elif form == "tar":
        with tarfile.open(folder / "0.tar", "w") as tar:
            for path in numbered:
                tar.add(path, f"{path.stem}.path")
    else:
        pq.write_table(pa.table({"path": [path.read_bytes() for path in numbered]}), folder / "0.parquet")
    fields = {"video": FIELDS["video"]}
    for source, store in [(s3.upload(folder), s3.endpoint), (folder, "claim/clips")]:
        pipeline = write_pipeline(tmp_path / "a.yaml", source, fields=fields)
        facts = job("k8s", pipeline, *QUICK, f"--claim=clips:{folder}", "--json", "--", "t.py").facts
        assert facts["measured"]["data_bytes"] == pytest.approx(sum(p.stat().st_size for p in numbered), 0.2)
        annotations = of_kind(facts["manifests"], "Job")["metadata"]["annotations"]
        assert list(json.loads(annotations["stoker/bytes-per-second"])) == [store]
        assert not [note for note in facts["notes"] if "--claim" in note]


@pytest.mark.parametrize(
    "data",
    [
        "https://user:hunter2@127.0.0.1/a.csv",
        {"source": ["https://127.0.0.1/a.mp4?signature=hunter2"]},
        {"source": "a.csv", "storage": {"headers": {"Authorization": "Bearer hunter2"}}},
        {"source": "a.csv", "storage": {"fsspec": {"az": {"account_key": "hunter2"}}}},
    ],
)
def test_secrets_that_no_variable_can_carry_are_refused(job, tmp_path, data):
    pipeline = write_pipeline(tmp_path / "a.yaml", data)
    for ran in (job("spark", pipeline, "--offline"), job("k8s", pipeline, *QUICK, "--offline", "--", "t.py")):
        assert (ran.status, ran.out) == (1, "")
        assert "may hold no secret" in ran.err and "hunter2" not in ran.err


def test_the_program_holds_text_as_text_and_calls_only_public_names(job, tmp_path, numbered):
    (home := tmp_path / f"{AWKWARD_NAME} $NAME \udcff").mkdir()
    conditions = [{"column": "path", "is_not": AWKWARD}, {"probe": "duration", "min": 1.7}]
    write_manifest(home / "a.csv", numbered)
    pipeline = write_pipeline(
        home / "a.yaml", "a.csv", filter=conditions, pack={"as": "frames", "short_side": 32}
    )
    pipeline.write_text(pipeline.read_text().replace("\\ud83c\\udf9e", "🎞"))
    assert job("spark", pipeline, "-o", "prepare.py").status == 0
    program = (tmp_path / "prepare.py").read_text()
    constants = constants_of(program)
    assert constants["SOURCES"] == [{"source": str(home / "a.csv")}]
    assert constants["FILTER"] == [conditions[0], conditions[1] | {"column": "path"}]
    assert constants["PACK"] == {"on_error": "raise", "as_": "frames", "short_side": 32}

    import stoker.spark

    code = ast.unparse(ast.parse(program).body[1:])
    assert set(re.findall(r"\bsk\.(\w+)", code)) <= set(sk.__all__)
    assert set(re.findall(r"\bstoker\.spark\.(\w+)", code)) == set(stoker.spark.__all__) - {"Sifted"}
    assert not re.search(r"\._[a-z]", code)


def test_the_program_has_its_session_before_it_opens_the_source(job, tmp_path, monkeypatch, capsys):
    job("spark", write_pipeline(tmp_path / "a.yaml", "missing.csv"), "--offline", "-o", "prepare.py")
    monkeypatch.setitem(sys.modules, "pyspark.sql", sql := mock.MagicMock())
    monkeypatch.setattr(sys, "argv", ["prepare.py", "pack"])
    assert runpy.run_path("prepare.py")["main"]() == 1 and "missing.csv" in capsys.readouterr().err
    sql.SparkSession.builder.appName().config().getOrCreate.assert_called_once()


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("k8s P --image=a", 2, "name the training script after --"),
        ("k8s P --image=a -- python train.py", 2, "leave out python"),
        ("k8s P -- t.py", 2, "--image"),
        ("k8s P --image=a --name=1st -- t.py", 2, "with a letter first"),
        ("k8s P --image=a --schedule=@daily -- t.py", 2, "--schedule needs --argo"),
        ("k8s P --image=a --argo=pack -- t.py", 2, "would go with its pod"),
        ("k8s P --image=a --env=HF_TOKEN=x -- t.py", 2, "name a Secret with --secret"),
        ("k8s P --image=a --env=PGPASSWORD=x -- t.py", 2, "name a Secret with --secret"),
        ("k8s P --image=a --argo=s3://a --spark-option=--conf=fs.s3a.secret.key=x -- t.py", 2, "no secret"),
        ("k8s P --image=a --claim=a:/stoker/files -- t.py", 2, "is taken"),
        ("k8s P --image=a --store-limit=10Gb -- t.py", 2, "not a rate in bytes"),
        ("k8s P --image=a --memory=64 -- t.py", 2, "with a unit"),
        ("k8s P --image=a --measured=clips.csv -- t.py", 2, "not what `stoker bench"),
        ("k8s P --image=a -o P -- t.py", 2, "would replace the input"),
        ("k8s P --image=a -- t.py \udcff", 2, "only text that is UTF-8"),
        ("k8s clips.csv --image=a -- t.py", 2, "made from a pipeline file"),
        ("k8s P --image=a --check -- t.py", 1, "needs kubectl"),
        ("list", 1, "needs kubectl"),
        ("spark P --submit", 2, "need DEST"),
        ("spark P pack --submit", 1, "spark-submit is not on the PATH"),
        ("spark P https://a:b@127.0.0.1/pack --check", 2, "no password or query"),
    ],
)
def test_wrong_use_is_explained(job, pipeline, tmp_path, monkeypatch, arguments, status, words):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    monkeypatch.delenv("SPARK_HOME", raising=False)
    words_typed = [pipeline if word == "P" else word for word in arguments.split()]
    ran = job(*words_typed[:2], *["--offline"] * (len(words_typed) > 1), *words_typed[2:])
    assert (ran.status, ran.out) == (status, "") and words in ran.err


def test_a_pipeline_that_cannot_give_a_batch_makes_no_job(job, tmp_path):
    write_manifest(tmp_path / "a.csv", ["gone.mp4", "lost.mp4"])
    pipeline = write_pipeline(tmp_path / "a.yaml", "a.csv")
    for ran in (job("spark", pipeline), job("k8s", pipeline, *QUICK, "--", "t.py")):
        assert (ran.status, ran.out) == (1, "") and "gone.mp4" in ran.err


def test_quantities_and_a_pods_requests_are_counted_as_kubernetes_does():
    quantities = {"1500m": 1.5, "1Ki": 1024, "2k": 2000, "12e6": 12e6, "1E": 10**18, "0.5Gi": 2**29, "3": 3}
    assert {text: capacity.amount(text) for text in quantities} == quantities

    def asks(cpu, **more):
        return {"resources": {"requests": {"cpu": cpu}}, **more}

    starting = [asks("5"), asks("1", restartPolicy="Always"), asks("4500m")]
    running = [asks("2"), {"resources": {"limits": {"cpu": "1", "memory": "1k"}}}]
    pod = {"initContainers": starting, "containers": running, "overhead": {"cpu": "250m"}}
    assert capacity.asked_by(pod) == {"cpu": 5.75, "memory": 1000}
    assert capacity.asked_by(pod | {"initContainers": starting[1:2]})["cpu"] == 4.25


@pytest.mark.slow
def test_the_images_packages_are_those_of_the_libraries_that_stoker_links():
    script = Path(__file__).parents[2] / "scripts/linked_packages.sh"
    packages = subprocess.run([script, sk._core.__file__], check=True, capture_output=True, text=True).stdout
    assert re.search(r"^libavcodec(-extra)?\d+$", packages, re.MULTILINE) and "-dev" not in packages
