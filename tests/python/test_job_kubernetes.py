"""`stoker job k8s` and `job list` before a real API server, judged by its controllers and scheduler."""

import contextlib
import json
import os
import re
import socket
import threading
import time
from pathlib import Path

import pytest
import torch
import yaml
from job_files import (
    AWKWARD,
    AWKWARD_NAME,
    command_for,
    write_figures,
    write_manifest,
    write_pipeline,
)
from kube_cluster import PROGRAMS, eventually, running_cluster
from pods import command_and_variables, run_pods
from spark_cluster import spark_environment
from test_metrics import running_prometheus

import stoker as sk
from stoker.cli.job import argo

pytestmark = pytest.mark.slow
EXAMPLE = Path(__file__).parents[2] / "examples/train_job.py"
STORE = "http://store.example:9000"


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("kubernetes")) as cluster:
        yield cluster


@pytest.fixture
def cluster(control_plane, monkeypatch):
    for name, value in control_plane.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setenv("PATH", f"{PROGRAMS}:{os.environ['PATH']}")
    control_plane.new_namespace()
    yield control_plane
    control_plane.clear()


@pytest.fixture
def job(capsys, cluster):
    return command_for(capsys)


@pytest.fixture
def k8s(job, cluster, tmp_path):
    """Two pods of 2 cores, 6Gi and one GPU, which together read 16 MB a second from STORE."""
    pipeline = write_pipeline(tmp_path / "train.yaml", {"source": "s3://lake/clips", "version": 4})
    usual = "--image=train:1", "--offline", f"--measured={write_figures(tmp_path / 'bench.json')}", "--json"

    def run(*options, script=("train.py",)):
        place = f"--namespace={cluster.namespace}", f"--env=AWS_ENDPOINT_URL={STORE}"
        ran = job("k8s", pipeline, *usual, *place, *options, "--", *script)
        checks = ran.facts["checks"] or {}
        assert ran.status == any(check["status"] == "fail" for check in checks.values())
        return ran.facts

    return run


def failures(facts):
    return {name: check["summary"] for name, check in facts["checks"].items() if check["status"] == "fail"}


def add_nodes(cluster, count=2, **size):
    for number in range(count):
        cluster.add_node(f"node-{number}", **size)


def scheduled(cluster, job, count=2):
    """How many pods the scheduler has placed, once it has looked at all."""

    def decided():
        pods = cluster.pods_of(job, count)
        return all(pod["status"].get("conditions") for pod in pods) and pods

    return sum("nodeName" in pod["spec"] for pod in eventually(decided))


def apply(cluster, facts):
    cluster.kubectl(
        "apply",
        "--filename=-",
        text=json.dumps({"kind": "List", "apiVersion": "v1", "items": facts["manifests"]}),
    )


def listed(job, cluster, *options):
    rows = job("list", f"--namespace={cluster.namespace}", "--json", *options).facts["jobs"]
    return {(row["name"], row["kind"]): row for row in rows}


def test_a_submitted_job_gets_pods_that_hold_its_text(k8s, cluster):
    add_nodes(cluster, taints=[{"key": "nvidia.com/gpu", "effect": "NoSchedule"}])
    cluster.kubectl("create", "secret", "generic", "stoker-storage")
    options = "--store-limit=1GB/s", *(f"--env=V{n}={text}" for n, text in enumerate(AWKWARD) if text)
    checks = k8s("--check", *options)["checks"]
    assert [check for check in checks.values() if check["status"] != "pass"] == []
    assert cluster.get("jobs,services,configmaps") == []

    assert k8s("--submit", *options, script=["train.py", *AWKWARD])["submitted"][-1] == "job.batch/train"
    assert scheduled(cluster, "train") == 2
    pod = cluster.pods_of("train", 2)[1]
    fields = {"status.podIP": "::1", "metadata.labels['batch.kubernetes.io/job-completion-index']": "1"}
    command, variables = command_and_variables(pod["spec"]["containers"][0], fields)
    assert command[-len(AWKWARD) :] == AWKWARD and "--node-rank=1" in command
    assert [variables.get(f"V{n}", "") for n in range(len(AWKWARD))] == AWKWARD
    assert (
        cluster.get("service", pod["spec"]["subdomain"])["spec"]["selector"].items()
        <= pod["metadata"]["labels"].items()
    )

    again = k8s("--submit")
    assert failures(again)["dry_run"] == "there is a Job train already" and again["submitted"] == []


def test_objects_of_the_jobs_name_that_are_not_stokers_are_left_alone(k8s, cluster):
    add_nodes(cluster)
    cluster.create("v1", "Service", "train", spec={"clusterIP": "None", "selector": {"app": "theirs"}})
    assert failures(k8s("--submit")) == {"dry_run": "there is a Service train already, which is not Stoker's"}
    assert cluster.get("service", "train")["spec"]["selector"] == {"app": "theirs"}


def test_a_quota_that_holds_one_pod_but_not_two_is_caught(k8s, cluster):
    add_nodes(cluster)
    cluster.create("v1", "ResourceQuota", "gpus", spec={"hard": {"requests.nvidia.com/gpu": "1", "cpu": "4"}})
    cluster.create("v1", "ResourceQuota", "brief", spec={"hard": {"pods": "0"}, "scopes": ["Terminating"]})
    eventually(lambda: all(quota["status"].get("used") for quota in cluster.get("resourcequotas")))
    facts = k8s("--submit")
    assert failures(facts) == {
        "quota": "the job needs 2 of requests.nvidia.com/gpu, and gpus has 1 left of 1"
    }
    assert cluster.get("jobs") == [] and not failures(k8s("--check", "--nodes=1"))

    apply(cluster, facts)  # The server takes the Job, and then refuses its second pod.
    eventually(lambda: any("exceeded quota: gpus" in event["message"] for event in cluster.get("events")))
    assert len(cluster.get("pods")) == 1
    assert "has 0 left of 1" in failures(k8s("--check", "--nodes=1", "--name=second"))["quota"]


def test_what_only_the_pods_would_meet_is_caught_and_the_remedy_works(k8s, cluster):
    add_nodes(cluster)
    cluster.new_namespace({"pod-security.kubernetes.io/enforce": "restricted"})
    assert k8s("--check")["checks"]["dry_run"]["remedy"] == "Give --user UID."
    cluster.create("v1", "ResourceQuota", "limits", spec={"hard": {"limits.memory": "1Ti"}})
    eventually(lambda: cluster.get("resourcequota", "limits")["status"].get("used"))
    assert k8s("--check", "--user=1000")["checks"]["quota"]["remedy"] == "Give --limits."
    cluster.create(
        "v1", "LimitRange", "small", spec={"limits": [{"type": "Container", "default": {"cpu": "1"}}]}
    )
    eventually(lambda: k8s("--check", "--user=1000")["checks"]["dry_run"]["remedy"] == "Give --limits.")
    assert not failures(k8s("--submit", "--user=1000", "--limits"))
    assert scheduled(cluster, "train") == 2

    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    cluster.create("v1", "PersistentVolumeClaim", "one", spec=claim)
    found = failures(k8s("--check", "--secret=keys", "--claim=one:/a", "--claim=none:/b"))["references"]
    assert [part.split()[-1] for part in found.split("; ")] == ["keys", "nodes", "none"]


def test_nodes_are_judged_as_the_scheduler_judges_them(k8s, cluster):
    cluster.add_node("fits", cpu="2", memory="6Gi", labels={"pool": "a"})
    cluster.add_node("few-cores", cpu="1999m", labels={"pool": "a"})
    cluster.add_node("little-memory", memory="6G", labels={"pool": "a"})
    cluster.add_node("reserved", labels={"pool": "a"}, taints=[{"key": "team", "effect": "NoSchedule"}])
    cluster.add_node("other")
    facts = k8s("--check", "--node-selector=pool=a")
    for words in ("hold 1 of 2 pods", "short of cpu", "short of memory", "tainted team", "the label pool=a"):
        assert words in failures(facts)["nodes"]
    apply(cluster, facts)
    assert scheduled(cluster, "train") == 1

    tolerant = k8s("--submit", "--node-selector=pool=a", "--tolerate=team", "--name=second")
    assert tolerant["checks"]["nodes"]["status"] == "warn"
    assert "room for 1 of 2 pods" in tolerant["checks"]["nodes"]["summary"]
    assert scheduled(cluster, "second") == 1


def test_two_jobs_that_overload_one_store_are_caught_across_namespaces(k8s, cluster):
    add_nodes(cluster, gpus="8")
    assert k8s("--check")["checks"]["stores"]["status"] == "not_run"
    assert not failures(k8s("--submit", "--store-limit=30MB/s"))
    first = cluster.namespace
    cluster.new_namespace()
    shares = f"this job 16 MB/s, {first}/train 16 MB/s"
    words = f"{STORE} would have to give 32 MB/s ({shares}), but its limit is 30 MB/s"
    assert failures(k8s("--check")) == {"stores": words}
    assert not failures(k8s("--check", "--nodes=1"))
    assert not failures(k8s("--check", "--env=AWS_ENDPOINT_URL=http://other.example", "--store-limit=30MB/s"))
    cluster.kubectl("patch", f"--namespace={first}", "job/train", "-p", '{"spec": {"suspend": true}}')
    assert k8s("--check")["checks"]["stores"]["status"] == "pass"


def test_caches_and_reads_that_overload_a_node_are_caught(k8s, cluster):
    add_nodes(cluster, gpus="2")
    assert not failures(k8s("--submit", "--cache=60GiB"))
    assert {
        pod["spec"]["nodeName"] for pod in scheduled(cluster, "train") and cluster.pods_of("train", 2)
    } == {"node-0", "node-1"}
    crowded = failures(k8s("--check", "--name=second", "--cache=60GiB"))
    assert f"on node-0, {cluster.namespace}/train caches 64.4 GB of 107 GB" in crowded["neighbours"]
    assert not failures(k8s("--check", "--name=second", "--cache=30GiB", "--node-limit=16MB/s"))
    assert (
        "reads 8 MB/s of 15 MB/s" in failures(k8s("--check", "--name=b", "--node-limit=15MB/s"))["neighbours"]
    )


def test_a_user_with_few_rights_learns_what_was_not_checked(k8s, job, cluster):
    add_nodes(cluster)
    assert 'User "guest" cannot' in failures(k8s("--check", "--context=guest"))["dry_run"]
    assert job("list", "--context=guest").status == 1
    cluster.kubectl(
        "create", "role", "own", "--verb=get,list,create,patch", "--resource=jobs,services,configmaps"
    )
    cluster.kubectl("create", "role", "look", "--verb=list", "--resource=pods")
    for role in ("own", "look"):
        cluster.kubectl("create", "rolebinding", role, f"--role={role}", "--user=guest")
    facts = k8s("--submit", "--context=guest", "--store-limit=1GB/s")
    statuses = {name: check["status"] for name, check in facts["checks"].items()}
    assert statuses == dict.fromkeys(statuses, "not_run") | {"dry_run": "warn", "stores": "pass"}
    assert "sees no other namespace" in facts["checks"]["stores"]["summary"] and facts["submitted"]


def test_a_cluster_that_is_not_there_is_named(job, cluster, tmp_path, monkeypatch):
    assert "kubectl knows no such cluster" in job("list", "--context=nowhere").err
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        url = f"https://127.0.0.1:{refusing.getsockname()[1]}"
        (tmp_path / "config").write_text(cluster.config.read_text().replace(cluster.url, url))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
        ran = job("list")
    assert (ran.status, ran.out) == (1, "") and "the API server cannot be used" in ran.err


def test_argos_own_models_and_the_server_accept_the_workflow(k8s, job, cluster):
    from hera.workflows import models

    add_nodes(cluster)
    options = f"--argo=s3://packs/{AWKWARD_NAME}", "--user=1000", "--node-selector=pool=", "--retries=0"
    assert failures(k8s("--check", *options))["dry_run"] == "the cluster has no Argo Workflows"
    cluster.kubectl("label", "nodes", "--all", "pool=")
    cluster.install_argo_kinds()
    cluster.kubectl("create", "role", "train", "--verb=get", "--resource=pods")
    assert "a Role train already, which is not" in failures(k8s("--submit", *options))["dry_run"]
    for more in (["--name=once"], ["--name=" + "n" * 40, "--schedule=0 2 * * *", "--timezone=Europe/Paris"]):
        facts = k8s("--submit", *options, *more, script=["train.py", *AWKWARD])
        assert not failures(facts) and len(facts["submitted"]) == 5
        workflow = facts["manifests"][-1]
        # The models are generated from Argo's OpenAPI schema, and drop any key that it lacks.
        known = getattr(models, workflow["kind"]).model_validate(workflow)
        assert known.model_dump(mode="json", by_alias=True, exclude_none=True) == workflow
    states = {kind: row["state"] for (_, kind), row in listed(job, cluster).items()}
    assert states == {"workflow": "pending", "schedule": "scheduled"}

    # The steps that make objects, with the workflow's own account.
    workflow = cluster.get("workflow", "once")
    for manifest in argo.manifests_within(workflow, "once"):
        cluster.kubectl("apply", f"--as=system:serviceaccount:{cluster.namespace}:once", "-f-", text=manifest)
    pods = cluster.pods_of("once", 2)
    assert pods[0]["spec"]["containers"][0]["args"][1:] == [text.replace("$", "$$") for text in AWKWARD]
    for template in workflow["spec"]["templates"][1:4:2]:
        spec = {"containers": [template["container"]], "volumes": template["volumes"]}
        spec = json.loads(json.dumps(spec).replace("{{workflow.name}}", "once"))
        cluster.create("v1", "Pod", template["name"], spec=spec)
    watched = workflow["spec"]["templates"][-1]["resource"]["failureCondition"]
    assert not argo_sees(cluster, "once", watched)
    cluster.set_status("pod", pods[0]["metadata"]["name"], phase="Failed")
    eventually(lambda: conditions_of(cluster, "once"))
    assert argo_sees(cluster, "once", watched)

    # As under a queue, which admits a Job by lifting its suspension.
    queued = yaml.safe_load(argo.manifests_within(workflow, "queued")[-1])
    queued["spec"]["suspend"] = True
    cluster.kubectl("apply", "-f-", text=json.dumps(queued))
    eventually(lambda: conditions_of(cluster, "queued"))
    cluster.kubectl("patch", "job", "queued", "--type=merge", '--patch={"spec": {"suspend": false}}')
    pod = cluster.pods_of("queued", 2)[0]
    assert not argo_sees(cluster, "queued", watched)
    cluster.set_status("pod", pod["metadata"]["name"], phase="Failed")
    eventually(lambda: len(conditions_of(cluster, "queued")) > 1)
    assert conditions_of(cluster, "queued")[0] == "Suspended" and argo_sees(cluster, "queued", watched)


def conditions_of(cluster, job):
    return [condition["type"] for condition in cluster.get("job", job)["status"].get("conditions", [])]


def argo_sees(cluster, job, failure):
    """Argo takes paths in the object for labels, and tries each term of the selector by itself."""
    for place, kind in enumerate(conditions_of(cluster, job)):
        cluster.kubectl("label", "--overwrite", "job", job, f"status.conditions.{place}.type={kind}")
    terms = re.split(r"(?<=\)), ", failure)
    return any(cluster.get("jobs", f"--selector=stoker/job={job},{term}") for term in terms)


def test_the_jobs_own_pods_check_train_fail_and_resume(job, cluster, tmp_path, numbered):
    (home := tmp_path / AWKWARD_NAME).mkdir()
    (runs := tmp_path / "runs").mkdir()
    sk.pack(write_manifest(tmp_path / "a.csv", numbered), home / "pack", as_="copy", measure=False)
    pipeline = write_pipeline(home / "train.yaml", "pack", shuffle=True, expect={"label": {"max": 2}})
    # The example, with a note of each batch, and a rank that dies at its fifth in the first attempt.
    (script := tmp_path / "dying.py").write_text(f"""
import os, runpy, stoker._loader as own
take, taken = own._Epoch.__next__, []
def noted(self):
    taken.append(batch := take(self))
    if len(taken) == 5 and not os.path.exists("/runs/again"):
        os._exit(3) if os.environ["RANK"] == "1" else None
    else:
        print("rows", *batch.info.rows, flush=True)
    return batch
own._Epoch.__next__ = noted
runpy.run_path({str(EXAMPLE)!r})
""")
    options = "--image=a", "--gpus=0", "--seconds=0.1", "--claim=runs:/runs", "--retries=1", "--json"
    facts = job("k8s", pipeline, *options, "--", script, "/runs", "--save-every=1").facts
    apply(cluster, facts)
    files = {one["metadata"]["name"]: one["data"] for one in cluster.get("configmaps")}

    def attempt(name, files, reported=True):
        pods = cluster.pods_of("train", 2)
        results = run_pods(pods, files, {"runs": runs}, tmp_path / name)
        for pod, containers in zip(pods, results if reported else [], strict=reported):
            cluster.set_status(
                "pod", pod["metadata"]["name"], phase="Failed" if containers[-1][0] else "Succeeded"
            )
        lines = [
            line.split() for pod in results for line in pod[-1][1].splitlines() if line.startswith("rows")
        ]
        return (
            [[status for status, _ in pod] for pod in results],
            [int(n) for line in lines for n in line[1:]],
            results,
        )

    wrong = {
        name: {"pipeline.yaml": data["pipeline.yaml"].replace("max: 2", "max: 1")}
        for name, data in files.items()
    }
    statuses, _, results = attempt("gated", wrong, reported=False)
    assert statuses == [[1], [1]] and "FAIL" in results[0][0][1], results

    statuses, before, results = attempt("first", files)
    assert statuses == [[0, 1], [0, 1]], results
    (runs / "again").touch()
    first_weights = torch.load(runs / "train.pt")["model"]["module.0.weight"]
    sk.pack(
        {"path": [numbered[0].read_bytes()[:-1] + b"x"], "label": [0]},
        home / "pack",
        append=True,
        measure=False,
    )
    statuses, after, results = attempt("second", files)
    assert statuses == [[0, 0], [0, 0]], results
    assert (len(before), sorted(before + after)) == (16, sorted([*range(12)] * 2))
    assert not torch.equal(torch.load(runs / "train.pt")["model"]["module.0.weight"], first_weights)
    row = eventually(lambda: (row := listed(job, cluster)["train", "train"])["state"] == "succeeded" and row)
    assert row["data_version"] == "1"


def test_list_shows_training_and_spark_with_prometheus_figures(
    k8s, job, cluster, tmp_path, numbered, monkeypatch
):
    add_nodes(cluster, gpus="8")
    for name in ("fed", "starved", "gated"):
        apply(cluster, k8s(f"--name={name}", "--cache=1GiB", "--retries=0"))
    for name in ("fed", "starved"):
        for pod in cluster.pods_of(name, 2):
            cluster.set_status("pod", pod["metadata"]["name"], phase="Running")
    gate = {"name": "check", "image": "a", "imageID": "", "ready": False, "restartCount": 0}
    gate["state"] = {"terminated": {"exitCode": 1}}
    cluster.set_status(
        "pod",
        cluster.pods_of("gated", 2)[0]["metadata"]["name"],
        phase="Failed",
        initContainerStatuses=[gate],
    )
    cluster.kubectl("create", "job", "not-ours", "--image=a")

    # Spark's own client makes the driver's pod.
    for name, value in (spark_environment(tmp_path) | {"HOME": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    settings = {
        "namespace": cluster.namespace,
        "container.image": "a",
        "submission.waitAppCompletion": "false",
    }
    settings["file.upload.path"] = f"file://{tmp_path}/uploads"
    options = [f"--master=k8s://{cluster.url}", "--deploy-mode=cluster"]
    options += [f"--conf=spark.kubernetes.{name}={value}" for name, value in settings.items()]
    arguments = tmp_path / "train.yaml", "s3://packs/a", "--offline", "--submit", "--bandwidth=1GB/s"
    submitted = job("spark", *arguments, "--name=packing", "--", *options)
    assert submitted.out.startswith("Submitted"), submitted.err
    rival = failures(
        k8s("--check", f"--env=AWS_ENDPOINT_URL={os.environ['AWS_ENDPOINT_URL']}", "--store-limit=1GB/s")
    )
    assert f"{cluster.namespace}/packing 1 GB/s" in rival["stores"]

    stop = threading.Event()

    def train(loader, seconds):
        while not stop.is_set():
            for _ in loader:
                time.sleep(seconds)

    def slowly(sample, ctx):
        time.sleep(0.2)

    with contextlib.ExitStack() as stack:
        targets, fields = [], {"v": sk.Video("path", sk.Clip(1))}
        for name, rank, hook in [("fed", 0, None), ("starved", 0, None), ("starved", 1, slowly)]:
            monkeypatch.setenv("STOKER_JOB", name)
            loader = stack.enter_context(
                sk.Loader(sk.open(numbered), fields, rank=rank, world_size=2, map=hook)
            )
            targets.append(f"127.0.0.1:{stack.enter_context(sk.serve_metrics(loader, port=0)).port}")
            (thread := threading.Thread(target=train, args=(loader, 0.002 if hook else 0.2))).start()
            stack.callback(thread.join)
            stack.callback(stop.set)
        query = stack.enter_context(running_prometheus(tmp_path, targets))
        query("count(count_over_time(stoker_loader_threads[1m]) > 5) == 3")
        rows = listed(job, cluster, f"--prometheus={query.url}")
        table = job("list", f"--namespace={cluster.namespace}", f"--prometheus={query.url}").out

    assert {key: (row["state"], row["detail"], row["verdict"]) for key, row in rows.items()} == {
        ("fed", "train"): ("running", None, "model"),
        ("starved", "train"): ("running", None, "python"),
        ("gated", "train"): ("failed", "check: status 1", None),
        ("packing", "spark"): ("pending", None, None),
    }
    assert rows["fed", "train"]["busy_share"] > 0.9 and 0.3 < rows["starved", "train"]["busy_share"] < 0.7
    assert {row["data_version"] for row in rows.values()} == {"4"}
    (line,) = (line.split() for line in table.splitlines() if line.startswith("fed"))
    assert line[:8] + line[9:] == [
        "fed",
        "train",
        "running",
        "4",
        "16",
        "MB/s",
        "1.07",
        "GB",
        "model",
        "s3://lake/clips",
    ]
    gone = job("list", f"--namespace={cluster.namespace}", f"--prometheus={query.url}")
    assert gone.status == 1 and "starved" in gone.out and "Prometheus did not answer" in gone.out
