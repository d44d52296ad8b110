"""`job k8s --check`: what the live cluster says to a job."""

import collections
import functools
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import yaml

from stoker._wording import byte_size, counted
from stoker.cli.job import argo, capacity, declared, inventory
from stoker.cli.job.capacity import Amounts
from stoker.cli.job.cluster import Cluster, RefusedError
from stoker.cli.job.declared import Declaration, Object
from stoker.cli.job.manifests import Training

_DISK = "ephemeral-storage"
_LIVE = "--field-selector=status.phase!=Succeeded,status.phase!=Failed"
_MOST_NAMED = 5


@dataclass(frozen=True)
class Finding:
    """Only "fail" keeps a job from being submitted."""

    status: Literal["pass", "warn", "fail", "not_run"]
    summary: str
    remedy: str | None = None


def _worst(findings: list[Finding]) -> Finding:
    for status in ("fail", "warn", "not_run", "pass"):
        if own := [finding for finding in findings if finding.status == status]:
            remedies = dict.fromkeys(finding.remedy for finding in own if finding.remedy)
            return Finding(own[0].status, "; ".join(one.summary for one in own), " ".join(remedies) or None)
    raise ValueError("there are no findings")


class Preflight:
    """`node_limit` is the bytes a second that one node can read, if that is known."""

    def __init__(self, cluster: Cluster, training: Training, text: str, node_limit: float | None) -> None:
        self._cluster, self._training, self._text, self._node_limit = cluster, training, text, node_limit
        self._top: Object = list(yaml.safe_load_all(text))[-1]
        is_job = self._top["kind"] == "Job"
        run = f"{training.name}-1700000000" if self._top["kind"] == "CronWorkflow" else training.name
        self._steps = [] if is_job else argo.manifests_within(self._top, run)
        self._template = (self._top if is_job else yaml.safe_load(self._steps[-1]))["spec"]["template"]
        self._pod: Object = self._template["spec"]  # Until the server has added its defaults.
        self._quota_refusal: str | None = None

    def run(self) -> dict[str, Finding]:
        checks: dict[str, Callable[[], Finding]] = {
            "dry_run": self._dry_run,
            "references": self._references,
            "quota": self._quota,
            "nodes": self._fit,
            "stores": self._stores,
            "neighbours": self._neighbours,
        }
        return {name: self._unless_forbidden(check) for name, check in checks.items()}

    @staticmethod
    def _unless_forbidden(check: Callable[[], Finding]) -> Finding:
        try:
            return check()
        except RefusedError as error:
            return Finding("not_run" if error.is_forbidden else "fail", str(error))

    def _dry_run(self) -> Finding:
        cluster, name = self._cluster, self._training.name
        if self._steps and not cluster.has_argo:
            return Finding("fail", "the cluster has no Argo Workflows", "Install them, or leave out --argo.")
        whole = "---\n".join([self._text, *self._steps])
        try:
            if clash := next(filter(None, map(_clash_with, cluster.existing(whole))), None):
                return clash
            names = cluster.apply(whole, dry_run=True)
        except RefusedError as error:
            return Finding("fail", str(error))

        # A Job is accepted whatever LimitRanges and Pod Security will say to its pods.
        head = self._template["metadata"] | {"generateName": f"{name}-0-"}
        accepted = f"the server accepts {counted(len(names), 'object')}"
        try:
            pod = cluster.admit({"apiVersion": "v1", "kind": "Pod", "metadata": head, "spec": self._pod})
        except RefusedError as error:
            if error.is_forbidden:
                return Finding("warn", f"{accepted}, but this user may not try a pod")
            if "exceeded quota" not in str(error) and "failed quota" not in str(error):
                return Finding(
                    "fail", f"{accepted}, but not the Job's pods: {error}", _remedy_for(str(error))
                )
            self._quota_refusal = str(error)
            return Finding("pass", accepted)
        self._pod = pod["spec"]
        return Finding("pass", f"{accepted}, and the Job's pods")

    def _references(self) -> Finding:
        training = self._training
        checks = [functools.partial(self._secret, *secret) for secret in training.secrets.items()]
        checks += [functools.partial(self._claim, name) for name in dict.fromkeys(training.volumes.values())]
        return _worst(list(map(self._unless_forbidden, checks)) or [Finding("pass", "no Secret or claim")])

    def _secret(self, name: str, is_optional: bool) -> Finding:
        if self._cluster.has("secret", name):
            return Finding("pass", f"the Secret {name} is there")
        remedy = (
            f"Run: kubectl -n {self._cluster.namespace} create secret generic {name} --from-env-file=FILE"
        )
        if is_optional:
            return Finding("warn", f"there is no Secret {name}, so the pods get no keys", remedy)
        return Finding("fail", f"there is no Secret {name}", remedy)

    def _claim(self, name: str) -> Finding:
        claim = self._cluster.get("persistentvolumeclaim", name)
        if claim is None:
            return Finding("fail", f"there is no PersistentVolumeClaim {name}")
        modes = claim["spec"].get("accessModes", [])
        if self._training.nodes > 1 and not any(mode.endswith("Many") for mode in modes):
            summary = f"the claim {name} is {', '.join(modes)}, so it cannot be on several nodes"
            return Finding("fail", summary, "Use a claim that is ReadWriteMany.")
        return Finding("pass", f"the claim {name} is there")

    def _quota(self) -> Finding:
        each, count = capacity.counted_by_quota(self._pod), self._training.nodes
        quotas = [
            one for one in self._cluster.objects("resourcequotas") if capacity.is_in_scope(one, self._pod)
        ]
        excesses = []
        for quota in quotas:
            used = capacity.amounts(quota.get("status", {}).get("used"))
            for name, hard in capacity.amounts(quota["spec"].get("hard")).items():
                needed, left = count * each.get(name, 0), max(hard - used.get(name, 0), Fraction(0))
                if needed > left:
                    figures = [capacity.shown(name, Fraction(size)) for size in (needed, left, hard)]
                    words = "the job needs {} of {name}, and {quota} has {} left of {}"
                    excesses.append(words.format(*figures, name=name, quota=quota["metadata"]["name"]))
        if excesses:
            return Finding(
                "fail", "; ".join(excesses), "Ask for less, wait for other jobs, or raise the quota."
            )
        if self._quota_refusal:
            return Finding("fail", self._quota_refusal, _remedy_for(self._quota_refusal))
        return Finding("pass", f"within {counted(len(quotas), 'quota')}" if quotas else "no quota applies")

    @functools.cached_property
    def _nodes(self) -> list[Object]:
        return self._cluster.objects("nodes")

    @functools.cached_property
    def _live_pods(self) -> tuple[list[Object], bool]:
        return self._cluster.everywhere("pods", _LIVE)

    @property
    def _asked(self) -> Amounts:
        return capacity.asked_by(self._pod) | {"pods": Fraction(1)}

    @functools.cached_property
    def _suitable(self) -> dict[str, Amounts]:
        """What each node can give, of those that would take a pod if they were empty."""
        return {node["metadata"]["name"]: _size(node) for node in self._nodes if not self._objection(node)}

    def _objection(self, node: Object) -> str | None:
        lacking = [name for name, size in self._asked.items() if _size(node).get(name, 0) < size]
        return capacity.why_not_on(node, self._pod) or (
            f"short of {' and '.join(lacking)}" if lacking else None
        )

    def _pods_on(self) -> dict[str, list[Object]]:
        by_node = collections.defaultdict(list)
        for pod in self._live_pods[0]:
            by_node[pod["spec"].get("nodeName")].append(pod)
        return by_node

    def _fit(self) -> Finding:
        asked, count = self._asked, self._training.nodes
        size = ", ".join(f"{name} {capacity.shown(name, asked[name])}" for name in asked if name != "pods")
        wanted = f"{counted(count, 'pod')} of {size}"
        places = sum(capacity.places_in(node, asked) for node in self._suitable.values())
        if places < count:
            objections = collections.Counter(filter(None, map(self._objection, self._nodes)))
            reasons = "".join(
                f"; {counted(n, 'node is', 'nodes are')} {why}" for why, n in objections.items()
            )
            summary = (
                f"even empty, {counted(len(self._nodes), 'node')} would hold {places} of {wanted}{reasons}"
            )
            return Finding("fail", summary, "Change --nodes, --gpus, --cpu, --memory, --cache or --tolerate.")
        free, pods_on = 0, self._pods_on()
        for name, whole in self._suitable.items():
            taken = [capacity.asked_by(pod["spec"]) | {"pods": Fraction(1)} for pod in pods_on[name]]
            left = {key: whole[key] - sum(pod.get(key, 0) for pod in taken) for key in whole}
            free += capacity.places_in(left, asked)
        if free < count:
            return Finding("warn", f"there is room for {free} of {wanted} now, so the job would wait")
        return Finding("pass", f"there is room for {wanted}{_only_here(self._live_pods[1])}")

    def _stores(self) -> Finding:
        own = self._training.declaration
        if not own.bandwidth:
            return Finding("not_run", "the job declares no bandwidth of a shared store")
        jobs, sees_all = self._cluster.everywhere("jobs.batch", inventory.SELECTOR)
        pods = [pod for pod in self._live_pods[0] if declared.JOB in pod["metadata"].get("labels", {})]
        others = inventory.entries(jobs, pods, [])
        findings = []
        for store, rate in own.bandwidth.items():
            # A claim's name means something only within its namespace.
            near = [one for one in others if "://" in store or one.namespace == self._cluster.namespace]
            rivals = [one for one in near if one.is_loading and store in one.declaration.bandwidth]
            told = [one.declaration.limits[store] for one in near if store in one.declaration.limits]
            limit = own.limits.get(store, told[-1] if told else None)  # The newest job's word.
            shares = [(f"{one.namespace}/{one.name}", one.declaration.bandwidth[store]) for one in rivals]
            total = rate + sum(share for _, share in shares)
            parts = ", ".join(f"{name} {byte_size(share)}/s" for name, share in _largest(shares))
            summary = f"{store} would have to give {byte_size(total)}/s"
            summary += f" (this job {byte_size(rate)}/s, {parts})" if shares else ""
            if limit is None:
                findings.append(
                    Finding("not_run", f"{summary}; its limit is not known", "Give --store-limit.")
                )
            elif total > limit:
                remedy = "Wait for the others, train from a pack, or read from another store."
                findings.append(Finding("fail", f"{summary}, but its limit is {byte_size(limit)}/s", remedy))
            else:
                findings.append(Finding("pass", f"{summary} of {byte_size(limit)}/s{_only_here(sees_all)}"))
        return _worst(findings)

    def _neighbours(self) -> Finding:
        """Stoker's pods on each node, by what they declare: a cache need not be among a pod's requests."""
        own, count = self._training.declaration, self._training.nodes
        if not self._suitable:
            return Finding("not_run", "no node would take the job")
        rate = sum(own.bandwidth.values()) / count
        asked = {"cache": Fraction(own.cache_bytes), "pods": Fraction(1)}
        if self._node_limit:
            asked["bandwidth"] = Fraction(rate)
        pods_on = self._pods_on()
        sizes = collections.Counter(_job_of(pod) for pods in pods_on.values() for pod in pods)
        places, crowded = 0, []
        for node, whole in self._suitable.items():
            pods = [pod for pod in pods_on[node] if _job_of(pod)]
            cached = sum(Declaration.of(pod).cache_bytes for pod in pods)
            read = sum(sum(Declaration.of(pod).bandwidth.values()) / sizes[_job_of(pod)] for pod in pods)
            left = {
                "cache": whole[_DISK] - cached,
                "bandwidth": Fraction((self._node_limit or 0) - read),
                "pods": Fraction(capacity.places_in(whole, self._asked)),
            }
            places += (room := capacity.places_in(left, asked))
            if room < left["pods"]:
                names = ", ".join(sorted(set(map(_job_of, pods)))) or "no other job"
                uses = f"caches {byte_size(cached)} of {byte_size(float(whole[_DISK]))}"
                if self._node_limit:
                    uses += f" and reads {byte_size(read)}/s of {byte_size(self._node_limit)}/s"
                crowded.append(f"on {node}, {names} {uses}")
        if not crowded or places >= count:
            what = "caches and reads" if self._node_limit else "caches"
            return Finding("pass", f"Stoker's {what} fit the nodes{_only_here(self._live_pods[1])}")
        each = f"caches {byte_size(own.cache_bytes)} and reads {byte_size(rate)}/s"
        summary = f"only {places} of {counted(count, 'pod')} would fit, where each {each}"
        remedy = "Give a smaller --cache, choose other nodes, or wait for the others."
        return Finding("fail", "; ".join([summary, *crowded[:_MOST_NAMED]]), remedy)


def _clash_with(thing: Object) -> Finding | None:
    kind, head = thing["kind"], thing["metadata"]
    summary = f"there is a {kind} {head['name']} already"
    if declared.JOB not in head.get("labels", {}):
        return Finding("fail", f"{summary}, which is not Stoker's", "Give another --name.")
    if kind not in ("Job", "Workflow"):  # Applying would not run these again. The others may be changed.
        return None
    resource = f"{kind.lower()}s.{thing['apiVersion'].partition('/')[0]}"
    command = f"kubectl -n {head['namespace']} delete {resource} {head['name']}"
    return Finding("fail", summary, f"Give another --name, or run: {command}")


def _size(node: Object) -> Amounts:
    return capacity.amounts(node.get("status", {}).get("allocatable"))


def _job_of(pod: Object) -> str:
    name = pod["metadata"].get("labels", {}).get(declared.JOB)
    return f"{pod['metadata']['namespace']}/{name}" if name else ""


def _largest(shares: list[tuple[str, float]]) -> list[tuple[str, float]]:
    ordered = sorted(shares, key=lambda share: -share[1])
    rest = [share for _, share in ordered[_MOST_NAMED:]]
    return ordered[:_MOST_NAMED] + [(f"{len(rest)} more", sum(rest))] * bool(rest)


def _only_here(sees_all: bool) -> str:
    return "" if sees_all else ", but this user sees no other namespace"


def _remedy_for(refusal: str) -> str | None:
    if "PodSecurity" in refusal:
        return "Give --user UID."
    if "must specify limits" in refusal or "must be less than or equal to" in refusal:
        return "Give --limits."
    return None
