"""Prepare, check and train as an Argo Workflow."""

import re
from dataclasses import dataclass, replace
from typing import Any

from stoker.cli.job import declared, manifests
from stoker.cli.job.declared import Declaration, Object
from stoker.cli.job.manifests import FILES, PIPELINE, SCRATCH, Training, without_blanks
from stoker.cli.job.sizing import GIB, whole_gib
from stoker.cli.job.yaml_text import Block, Comment, document, tag

API_VERSION = "argoproj.io/v1alpha1"
VERSION = tag("inputs.parameters.version")  # Of the pack, as the step `prepare` left it.
_RUN = tag("workflow.name")
_VERSION_FILE = f"{SCRATCH}/version"
_BRACE = "STOKER_BRACE"
# Argo cannot search a list, and fails a step once any one term holds. A Job that a queue has ever suspended
# keeps that as its first condition, and no other comes before a failure.
_JOB_FAILED = ", ".join(f"status.conditions.{place}.type in (FailureTarget, Failed)" for place in (0, 1))
_MOST_PACKING_CORES = 16
_SPARK_BYTES, _PACKING_BYTES_PER_CORE = 4 * GIB, GIB


@dataclass(frozen=True, kw_only=True)
class Preparation:
    program: Block
    dest: str
    spark_options: list[str]
    source: Declaration
    schedule: str | None
    timezone: str | None


def workflow(training: Training, preparation: Preparation, pipeline: Block) -> list[Object]:
    """`pipeline` reads the pack at VERSION."""
    program = manifests.files_map(training, {"prepare.py": preparation.program})
    account = training.service_account or training.name
    # Each run has objects of its own, so that the next can begin while its logs are kept.
    run = replace(training, name=_RUN, namespace=None)
    done = {"successCondition": f"status.succeeded == {training.nodes}", "failureCondition": _JOB_FAILED}
    files = _owned(manifests.files_map(run, {"pipeline.yaml": pipeline}, _RUN))
    version = {"parameters": [{"name": "version", "value": tag("tasks.prepare.outputs.parameters.version")}]}
    tasks = [
        {"name": "prepare", "template": "prepare"},
        {"name": "pin", "template": "pin", "depends": "prepare", "arguments": version},
        {"name": "check", "template": "check", "depends": "pin"},
        {"name": "service", "template": "service", "depends": "check"},
        {"name": "train", "template": "train", "depends": "service", "arguments": version},
    ]
    takes_version = {"inputs": {"parameters": [{"name": "version"}]}}
    spec = {
        "entrypoint": "main",
        "serviceAccountName": account,
        "templates": [
            {"name": "main", "dag": {"tasks": tasks}},
            _prepare(run, preparation, program["metadata"]["name"]),
            {"name": "pin", **takes_version, **_applying(run, files)},
            _check(run),
            {"name": "service", **_applying(run, _owned(manifests.service(run)))},
            {"name": "train", **takes_version, **_applying(run, _owned(manifests.job(run, _RUN)), done)},
        ],
    }
    head = manifests.metadata(training, "workflow") | {"annotations": _shown(training.declaration)}
    whole = {"apiVersion": API_VERSION, "kind": "Workflow", "metadata": head, "spec": spec}
    if preparation.schedule:
        whole |= {"kind": "CronWorkflow", "spec": _scheduled(preparation, head, spec)}
    return [*_permissions(training, account), program, whole]


def _scheduled(preparation: Preparation, head: Object, spec: Object) -> Object:
    return without_blanks(
        {
            "schedules": [preparation.schedule],
            "timezone": preparation.timezone,
            "concurrencyPolicy": "Forbid",
            "workflowMetadata": {"labels": head["labels"], "annotations": head["annotations"]},
            "workflowSpec": spec,
        }
    )


def _permissions(training: Training, account: str) -> list[Object]:
    head = manifests.metadata(training, "workflow")
    rbac = "rbac.authorization.k8s.io"
    verbs = ["create", "get", "patch"]
    rules = [
        {"apiGroups": ["argoproj.io"], "resources": ["workflowtaskresults"], "verbs": ["create", "patch"]},
        {"apiGroups": [""], "resources": ["configmaps", "services"], "verbs": verbs},
        {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": verbs},
    ]
    binding = {
        "roleRef": {"apiGroup": rbac, "kind": "Role", "name": training.name},
        "subjects": [{"kind": "ServiceAccount", "name": account}],
    }
    own = (
        [] if training.service_account else [{"apiVersion": "v1", "kind": "ServiceAccount", "metadata": head}]
    )
    return [
        *own,
        {"apiVersion": f"{rbac}/v1", "kind": "Role", "metadata": head, "rules": rules},
        {"apiVersion": f"{rbac}/v1", "kind": "RoleBinding", "metadata": head, **binding},
    ]


def _prepare(training: Training, preparation: Preparation, files: str) -> Object:
    run = _for_ordinary_nodes(training)
    command = [
        "spark-submit",
        f"--master=local[{max(1, int(run.requests.cores))}]",
        "--conf=spark.driver.host=$(POD_IP)",
        "--conf=spark.ui.enabled=false",
    ]
    arguments = [
        *preparation.spark_options,
        f"{FILES}/prepare.py",
        "--check",
        f"--version-file={_VERSION_FILE}",
        preparation.dest,
    ]
    container = manifests.container(run, "main", command, arguments)
    container["env"].append(manifests.from_pod("POD_IP", "status.podIP"))
    return {
        **_step(run, "prepare", container, files, preparation.source),
        Comment("A retry goes on from the shards that are there."): None,
        "retryStrategy": _retries(run, "Always"),
        "outputs": {"parameters": [{"name": "version", "valueFrom": {"path": _VERSION_FILE}}]},
    }


def _check(run: Training) -> Object:
    """Gate 1 on one pod, before the nodes of a whole job are taken."""
    container = manifests.container(run, "main", ["stoker"], ["check", PIPELINE])
    step = _step(run, "check", container, _RUN, Declaration(run.declaration.data))
    return step | {"retryStrategy": _retries(run, "OnError")}


def _for_ordinary_nodes(run: Training) -> Training:
    """Never larger than a training pod, so that it fits wherever one does."""
    cores = min(run.requests.cores, _MOST_PACKING_CORES)
    memory = min(run.requests.memory_bytes, whole_gib(_SPARK_BYTES + cores * _PACKING_BYTES_PER_CORE))
    requests = replace(run.requests, cores=cores, memory_bytes=memory, cache_bytes=0)
    return replace(run, gpus=0, ranks_per_node=1, requests=requests, node_selector={})


def _step(run: Training, name: str, container: Object, files: str, declaration: Declaration) -> Object:
    return without_blanks(
        {
            "name": name,
            "metadata": {"labels": declared.labels(_RUN, name), "annotations": _shown(declaration)},
            **manifests.placement(run),
            "container": _hidden_from_argo(container),
            "volumes": manifests.volumes(run, files),
        }
    )


def _shown(declaration: Declaration) -> dict[str, str]:
    """Annotations that Argo reads. They are for people, so a space may part two braces."""
    own = replace(declaration, version=None) if declaration.version == VERSION else declaration
    return {key: re.sub(r"(?<=\{)\{", " {", text) for key, text in own.annotations().items()}


def _hidden_from_argo(container: Object) -> Object:
    """Two braces in a row are put together by Kubernetes, after Argo has looked for its tags."""

    def hidden(text: str) -> str:
        return re.sub(r"(?<=\{)\{", f"$({_BRACE})", text)

    arguments = list(map(hidden, container["args"]))
    variables = [one | {"value": hidden(one["value"])} if "value" in one else one for one in container["env"]]
    if (arguments, variables) == (container["args"], container["env"]):
        return container
    return container | {"args": arguments, "env": [{"name": _BRACE, "value": "{"}, *variables]}


def _owned(thing: Object) -> Object:
    """Argo's setOwnerReference would write the manifest anew, without the escapes that keep braces apart."""
    owner = {"apiVersion": API_VERSION, "kind": "Workflow", "name": _RUN, "uid": tag("workflow.uid")}
    return thing | {"metadata": thing["metadata"] | {"ownerReferences": [owner]}}


def _applying(run: Training, thing: Object, conditions: dict[str, str] | None = None) -> Object:
    """With `apply`, a step that is retried goes on watching the object that it made."""
    resource: dict[str, Any] = {"action": "apply", **(conditions or {}), "manifest": document(thing)}
    return {"resource": resource, "retryStrategy": _retries(run, "OnError")}


def _retries(run: Training, policy: str) -> Object:
    return {"limit": run.retries, "retryPolicy": policy, "backoff": {"duration": "30s", "factor": 2}}


def manifests_within(thing: Object, run: str) -> list[str]:
    """What a workflow's steps will apply, as they would in a run of this name."""
    spec = thing["spec"].get("workflowSpec", thing["spec"])
    values = {"workflow.name": run, "workflow.uid": "0", "inputs.parameters.version": "1"}
    texts = [template["resource"]["manifest"] for template in spec["templates"] if "resource" in template]
    return [re.sub(r"\{\{(.*?)\}\}", lambda found: values[found[1]], text) for text in texts]
