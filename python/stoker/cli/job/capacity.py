"""Kubernetes' arithmetic: what a pod asks for, which nodes take it, and which quotas count it."""

import collections
import re
from fractions import Fraction

from stoker.cli.job.declared import Object

Amounts = dict[str, Fraction]

_BINARY = {f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", 1)}
_DECIMAL = {suffix: Fraction(1000) ** power for power, suffix in enumerate([*"num", "", *"kMGTPE"], -3)}


def amount(quantity: str | int) -> Fraction:
    """Of a quantity that the API server has accepted."""
    found = re.fullmatch(r"([-+]?[\d.]+(?:[eE][-+]?\d+)?)(\D*)", str(quantity))
    assert found
    return Fraction(found[1]) * (_BINARY | _DECIMAL)[found[2]]


def amounts(quantities: dict[str, str] | None) -> Amounts:
    return {name: amount(quantity) for name, quantity in (quantities or {}).items()}


def shown(name: str, value: Fraction) -> str:
    is_bytes = name.endswith(("memory", "storage"))
    return f"{float(value) / 2**30:.4g}Gi" if is_bytes else f"{float(value):g}"


def asked_by(pod: Object, kind: str = "requests") -> Amounts:
    """Init containers take turns, but for sidecars, which stay. A limit without a request is also one."""

    def own(container: Object) -> collections.Counter[str]:
        resources = container.get("resources", {})
        return collections.Counter(amounts(resources.get("limits")) | amounts(resources.get(kind)))

    staying, peak = collections.Counter[str](), collections.Counter[str]()
    for container in pod.get("initContainers", []):
        peak |= staying + own(container)
        if container.get("restartPolicy") == "Always":
            staying += own(container)
    whole = dict(peak | sum(map(own, pod["containers"]), staying)) | dict(own(pod))
    overhead = amounts(pod.get("overhead"))
    return {name: Fraction(whole.get(name, 0)) + overhead.get(name, 0) for name in [*whole, *overhead]}


def why_not_on(node: Object, pod: Object) -> str | None:
    """Apart from its size."""
    labels, spec = node["metadata"].get("labels", {}), node.get("spec", {})
    if spec.get("unschedulable"):
        return "cordoned"
    for key, value in pod.get("nodeSelector", {}).items():
        if labels.get(key) != value:
            return f"without the label {key}={value}"
    for taint in spec.get("taints", []):
        tolerated = any(_tolerates(toleration, taint) for toleration in pod.get("tolerations", []))
        if taint["effect"] != "PreferNoSchedule" and not tolerated:
            return f"tainted {taint['key']}"
    return None


def _tolerates(toleration: Object, taint: Object) -> bool:
    return (
        toleration.get("effect") in (None, "", taint["effect"])
        and toleration.get("key") in (None, "", taint["key"])
        and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", ""))
    )


def places_in(free: Amounts, asked: Amounts) -> int:
    return max(0, min(free.get(name, 0) // size for name, size in asked.items() if size))


def counted_by_quota(pod: Object) -> Amounts:
    """What one pod adds to each name that a quota may have."""
    requests = asked_by(pod)
    return {
        "pods": Fraction(1),
        "count/pods": Fraction(1),
        **requests,
        **{f"requests.{name}": size for name, size in requests.items()},
        **{f"limits.{name}": size for name, size in asked_by(pod, "limits").items()},
    }


def is_in_scope(quota: Object, pod: Object) -> bool:
    """For a pod that has requests, and no affinity to other pods."""
    spec = quota["spec"]
    terms = [{"scopeName": name} for name in spec.get("scopes", [])]
    return all(
        _matches(term, pod) for term in terms + spec.get("scopeSelector", {}).get("matchExpressions", [])
    )


def _matches(term: Object, pod: Object) -> bool:
    if term["scopeName"] != "PriorityClass":
        ends = "Terminating" if "activeDeadlineSeconds" in pod else "NotTerminating"
        return term["scopeName"] in (ends, "NotBestEffort")
    priority = pod.get("priorityClassName")
    among = priority in term.get("values", [])
    outcomes = {"In": among, "NotIn": not among, "Exists": bool(priority), "DoesNotExist": not priority}
    return outcomes[term.get("operator", "Exists")]
