"""The Stoker jobs that a cluster has, from its objects."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from stoker.cli.job import declared
from stoker.cli.job.declared import Declaration, Object

SELECTOR = f"--selector={declared.JOB}"
_ENDED = ("succeeded", "failed")
_PHASES = {"Running": "running", "Succeeded": "succeeded", "Failed": "failed", "Error": "failed"}


@dataclass(frozen=True)
class Entry:
    """`name` is also the label `job` of its metrics. `detail` is what holds it up, or why it failed."""

    name: str
    namespace: str
    kind: str
    state: str
    detail: str | None
    created: str
    declaration: Declaration

    @property
    def is_loading(self) -> bool:
        """Whether it reads now, or will as soon as it has pods. A workflow's steps count for themselves."""
        return self.kind in ("train", "spark") and self.state in ("pending", "checking", "running")


def entries(jobs: list[Object], pods: list[Object], workflows: list[Object]) -> list[Entry]:
    def owners(pod: Object) -> set[str]:
        return {owner["uid"] for owner in pod["metadata"].get("ownerReferences", [])}

    found = [_of_job(job, [pod for pod in pods if job["metadata"]["uid"] in owners(pod)]) for job in jobs]
    found += _of_spark([pod for pod in pods if _labels(pod).get(declared.ROLE) == "prepare"])
    found += map(_of_workflow, workflows)
    return sorted(found, key=lambda entry: (entry.created, entry.namespace, entry.name))


def _labels(thing: Object) -> dict[str, str]:
    labels: dict[str, str] = thing["metadata"].get("labels", {})
    return labels


def _entry(thing: Object, name: str, kind: str, state: str, detail: str | None = None) -> Entry:
    head = thing["metadata"]
    return Entry(
        name, head["namespace"], kind, state, detail, head["creationTimestamp"], Declaration.of(thing)
    )


def _of_job(job: Object, pods: list[Object]) -> Entry:
    status = job.get("status", {})
    conditions = {one["type"]: one for one in status.get("conditions", []) if one["status"] == "True"}
    failure = conditions.get("Failed") or conditions.get("FailureTarget")
    live = [pod for pod in pods if _state_of(pod) not in _ENDED]
    detail = next(filter(None, map(_hindrance, live)), None)
    if failure:
        latest = sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"], reverse=True)
        state, detail = "failed", next(filter(None, map(_hindrance, latest)), failure.get("reason"))
    elif "Complete" in conditions or "SuccessCriteriaMet" in conditions:
        state = "succeeded"
    elif job["spec"].get("suspend"):
        state = "suspended"
    elif any(_state_of(pod) == "running" for pod in live):
        state = "running"
    else:
        gates = (one for pod in live for one in pod["status"].get("initContainerStatuses", []))
        state = "checking" if any("running" in gate.get("state", {}) for gate in gates) else "pending"
    if not detail and not failure and status.get("failed"):
        detail = f"failed pods: {status['failed']}"
    return _entry(job, job["metadata"]["name"], "train", state, detail)


def _of_spark(pods: list[Object]) -> Iterator[Entry]:
    """One for each application. A driver outside the cluster shows only by its executors."""

    def application(pod: Object) -> tuple[str, str]:
        return pod["metadata"]["namespace"], _labels(pod).get("spark-app-selector", pod["metadata"]["uid"])

    def importance(pod: Object) -> tuple[bool, bool]:
        return _labels(pod).get("spark-role") != "executor", _state_of(pod) == "running"

    for _, own in itertools.groupby(sorted(pods, key=application), application):
        pod = max(own, key=importance)
        yield _entry(pod, _labels(pod)[declared.JOB], "spark", _state_of(pod), _hindrance(pod))


def _of_workflow(workflow: Object) -> Entry:
    name, status, spec = workflow["metadata"]["name"], workflow.get("status") or {}, workflow["spec"]
    if workflow["kind"] == "CronWorkflow":
        state = "suspended" if spec.get("suspend") else "scheduled"
        return _entry(workflow, name, "schedule", state, ", ".join(spec.get("schedules", [])) or None)
    return _entry(workflow, name, "workflow", _state_of(workflow), status.get("message"))


def _state_of(thing: Object) -> str:
    return _PHASES.get((thing.get("status") or {}).get("phase", ""), "pending")


def _hindrance(pod: Object) -> str | None:
    status = pod.get("status", {})
    for condition in status.get("conditions", []):
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            return str(condition.get("reason", "Unschedulable"))
    for container in status.get("initContainerStatuses", []) + status.get("containerStatuses", []):
        state = container.get("state", {})
        if (ended := state.get("terminated")) and ended["exitCode"]:
            cause = "OOMKilled" if ended.get("reason") == "OOMKilled" else f"status {ended['exitCode']}"
            return f"{container['name']}: {cause}"
        if state.get("waiting", {}).get("reason") not in (None, "PodInitializing", "ContainerCreating"):
            return str(state["waiting"]["reason"])
    return status.get("reason") or None
