"""A multi-node `torchrun` as Kubernetes objects."""

import hashlib
from dataclasses import dataclass
from typing import Any

from stoker.cli.job import declared
from stoker.cli.job.declared import Declaration, Object
from stoker.cli.job.sizing import SCRATCH_BYTES, SHARED_MEMORY_PER_RANK, Requests, whole_gib
from stoker.cli.job.yaml_text import Block, Comment

FILES = "/stoker/files"
PIPELINE = f"{FILES}/pipeline.yaml"
SCRATCH = "/stoker/scratch"
CACHE = f"{SCRATCH}/media"
GPU = "nvidia.com/gpu"
DEFAULT_SECRET = "stoker-storage"
_CHECK_PORT, _TRAIN_PORT, _FIRST_METRICS_PORT = 29400, 29500, 9410
# Longer than NCCL's ten minutes, after which the peers of a lost pod give up and are replaced too.
_MEETING_SECONDS = 1800


@dataclass(frozen=True, kw_only=True)
class Training:
    """Its texts are as the user means them: nothing is escaped yet.

    Attributes:
        secrets: Whether each may be missing, by name.
        volumes: The claim at each path.
        follows: Whether the data follows its source.
    """

    name: str
    namespace: str | None
    image: str
    command: list[str]
    nodes: int
    ranks_per_node: int
    gpus: int
    requests: Requests
    limits: bool
    step_ms: float | None
    retries: int
    environment: dict[str, str]
    secrets: dict[str, bool]
    volumes: dict[str, str]
    node_selector: dict[str, str]
    tolerate: list[str]
    service_account: str | None
    user: int | None
    follows: bool
    declaration: Declaration


def plain_job(training: Training, pipeline: Block) -> list[Object]:
    files = files_map(training, {"pipeline.yaml": pipeline})
    return [files, service(training), job(training, files["metadata"]["name"])]


def metadata(training: Training, role: str, name: str | None = None) -> Object:
    namespace = {"namespace": training.namespace} if training.namespace else {}
    return {"name": name or training.name, **namespace, "labels": declared.labels(training.name, role)}


def files_map(training: Training, files: dict[str, Block], name: str | None = None) -> Object:
    """Named for what it holds, so that applying a changed pipeline cannot reach into a running job."""
    digest = hashlib.sha256("".join(files.values()).encode()).hexdigest()[:8]
    head = metadata(training, "files", name or f"{training.name}-{digest}")
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": head, "immutable": True, "data": files}


def service(training: Training) -> Object:
    spec = {
        Comment("Gives each pod a host name, from before it is ready."): None,
        "clusterIP": "None",
        "publishNotReadyAddresses": True,
        "selector": declared.labels(training.name, "train"),
        "ports": [{"name": "check", "port": _CHECK_PORT}, {"name": "train", "port": _TRAIN_PORT}],
    }
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata(training, "train"), "spec": spec}


def job(training: Training, files: str) -> Object:
    annotations = {"annotations": training.declaration.annotations()}
    pod = {"labels": declared.labels(training.name, "train"), **annotations}
    disrupted = {"type": "DisruptionTarget", "status": "True"}
    spec = {
        "completionMode": "Indexed",
        "completions": training.nodes,
        "parallelism": training.nodes,
        Comment("One failed pod fails the others. All start again, and the script resumes."): None,
        "backoffLimitPerIndex": training.retries,
        "maxFailedIndexes": 0,
        "podReplacementPolicy": "Failed",
        "podFailurePolicy": {"rules": [{"action": "Ignore", "onPodConditions": [disrupted]}]},
        "template": {"metadata": pod, "spec": _pod(training, files)},
    }
    head = metadata(training, "train") | annotations
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": head, "spec": spec}


def _pod(training: Training, files: str) -> Object:
    gates = ["--step-ms", f"{training.step_ms:g}"] if training.step_ms else ["--no-rollout"]
    # The gate's ranks have no process group in which to agree on a version.
    pins = {"STOKER_PIN_DIR": f"{SCRATCH}/pins"} if training.follows else {}
    check = container(
        training, "check", _torchrun(training, _CHECK_PORT), ["-m", "stoker", "check", PIPELINE, *gates], pins
    )
    train = container(training, "train", _torchrun(training, _TRAIN_PORT), training.command)
    train["env"].append(from_pod("STOKER_METRICS_HOST", "status.podIP"))
    train["ports"] = [
        {"name": f"metrics-{rank}", "containerPort": _FIRST_METRICS_PORT + rank}
        for rank in range(training.ranks_per_node)
    ]
    return without_blanks(
        {
            "restartPolicy": "Never",
            "subdomain": training.name,
            "serviceAccountName": training.service_account,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            **placement(training),
            Comment("The gate. It also holds a new pod back until the old ones have been replaced."): True,
            "initContainers": [check],
            "containers": [train],
            "volumes": volumes(training, files),
        }
    )


def _torchrun(training: Training, port: int) -> list[str]:
    return [
        "torchrun",
        f"--nnodes={training.nodes}",
        f"--nproc-per-node={training.ranks_per_node}",
        "--node-rank=$(JOB_COMPLETION_INDEX)",
        f"--master-addr={training.name}-0.{training.name}",
        f"--master-port={port}",
        f"--rdzv-conf=timeout={_MEETING_SECONDS}",
    ]


def container(
    training: Training,
    name: str,
    command: list[str],
    arguments: list[str],
    environment: dict[str, str] | None = None,
) -> Object:
    """Kubernetes expands `$(NAME)` in `command`, and takes `arguments` and `environment` as they are."""
    variables = {
        "STOKER_JOB": training.name,
        "STOKER_PIPELINE": PIPELINE,
        "STOKER_CACHE_DIR": SCRATCH,
        **training.environment,
        **(environment or {}),
    }
    mounts: list[Object] = [
        {"name": "files", "mountPath": FILES, "readOnly": True},
        {"name": "scratch", "mountPath": SCRATCH},
        {"name": "shm", "mountPath": "/dev/shm"},
    ]
    claims = _claims(training)
    mounts += [{"name": claims[claim], "mountPath": path} for path, claim in training.volumes.items()]
    confined = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    return without_blanks(
        {
            "name": name,
            "image": training.image,
            "command": command,
            "args": list(map(literal, arguments)),
            "env": [{"name": variable, "value": literal(value)} for variable, value in variables.items()],
            "envFrom": [
                {"secretRef": {"name": secret, "optional": True} if optional else {"name": secret}}
                for secret, optional in training.secrets.items()
            ],
            "resources": _resources(training),
            "volumeMounts": mounts,
            "securityContext": confined if training.user else None,
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }
    )


def literal(text: str) -> str:
    """Kubernetes turns `$$` into `$` in a container's arguments and variables."""
    return text.replace("$", "$$")


def from_pod(name: str, field: str) -> Object:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": field}}}


def _resources(training: Training) -> Object:
    requests = {
        "cpu": f"{training.requests.cores:g}",
        "memory": quantity(training.requests.memory_bytes),
        "ephemeral-storage": quantity(_scratch_bytes(training)),
    }
    limits = (requests if training.limits else {}) | ({GPU: str(training.gpus)} if training.gpus else {})
    return without_blanks({"requests": requests, "limits": limits})


def _scratch_bytes(training: Training) -> int:
    # The cache has checksums beside its bytes, and a pod that outgrows its limit is evicted.
    return whole_gib(training.requests.cache_bytes * 1.02) + SCRATCH_BYTES


def placement(training: Training) -> Object:
    keys = dict.fromkeys([GPU] * bool(training.gpus) + training.tolerate)
    user = training.user
    context = {"runAsNonRoot": True, "runAsUser": user, "runAsGroup": user, "fsGroup": user}
    more = {"fsGroupChangePolicy": "OnRootMismatch", "seccompProfile": {"type": "RuntimeDefault"}}
    return {
        "nodeSelector": training.node_selector,
        "tolerations": [{"key": key, "operator": "Exists"} for key in keys],
        "securityContext": context | more if user else None,
    }


def volumes(training: Training, files: str) -> list[Object]:
    shared = quantity(training.ranks_per_node * SHARED_MEMORY_PER_RANK)
    return [
        {"name": "files", "configMap": {"name": files}},
        {"name": "scratch", "emptyDir": {}},
        {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": shared}},
        *({"name": name, "persistentVolumeClaim": {"claimName": c}} for c, name in _claims(training).items()),
    ]


def _claims(training: Training) -> dict[str, str]:
    """The volume's name for each claim. A pod that has one claim as two volumes never starts."""
    return {claim: f"claim-{n}" for n, claim in enumerate(dict.fromkeys(training.volumes.values()))}


def quantity(size: int) -> str:
    for suffix, unit in (("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20)):
        if size and size % unit == 0:
            return f"{size // unit}{suffix}"
    return str(size)


def without_blanks(members: dict[str, Any]) -> Object:
    return {name: value for name, value in members.items() if value not in (None, [], {})}
