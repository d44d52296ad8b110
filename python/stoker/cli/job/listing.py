"""`stoker job list`."""

import argparse
import collections
import http.client
import json
import math
import urllib.error
import urllib.parse
import urllib.request
from typing import Any

from stoker._core import without_secrets
from stoker._wording import byte_size
from stoker.cli.html import visible
from stoker.cli.job import inventory
from stoker.cli.job.cluster import Cluster, RefusedError
from stoker.cli.outcome import JobError, Outcome, UsageError

_TIMEOUT_SECONDS = 20
_Series = list[tuple[dict[str, str], float]]


def run(arguments: argparse.Namespace) -> Outcome:
    if (url := arguments.prometheus) is not None and (
        not url.startswith(("http://", "https://")) or without_secrets(url) != url
    ):
        raise UsageError("--prometheus takes a URL such as http://prometheus:9090, without password or query")
    cluster = Cluster(arguments.context, arguments.namespace)
    jobs, pods = (cluster.objects(kind, inventory.SELECTOR) for kind in ("jobs.batch", "pods"))
    workflows, failures, notes = [], [], []
    for kind in ("workflows.argoproj.io", "cronworkflows.argoproj.io") if cluster.has_argo else ():
        try:
            workflows += cluster.objects(kind, inventory.SELECTOR)
        except RefusedError as error:
            notes.append(str(error))
    figures: dict[str, dict[str, Any]] = {}
    try:
        figures = _figures(url, cluster.namespace) if url else {}
    except JobError as error:  # The list is still worth having.
        failures.append(str(error))
    rows = [
        _row(entry, figures.get(entry.name, {}) if (entry.kind, entry.state) == ("train", "running") else {})
        for entry in inventory.entries(jobs, pods, workflows)
    ]
    table = _table(rows, bool(url)) if rows else f"The namespace {cluster.namespace} has no Stoker jobs."
    facts = {"namespace": cluster.namespace, "jobs": rows, "errors": notes + failures}
    return Outcome(facts, "\n".join([table, *map(visible, notes + failures)]), failed=bool(failures))


def _row(entry: inventory.Entry, figures: dict[str, Any]) -> dict[str, Any]:
    own = entry.declaration
    return {
        "name": entry.name,
        "kind": entry.kind,
        "state": entry.state,
        "detail": entry.detail,
        "created": entry.created,
        "data": own.data,
        "data_version": own.version,
        "bytes_per_second": own.bandwidth,
        "cache_bytes_per_pod": own.cache_bytes,
        "busy_share": None,
        "verdict": None,
        **figures,
    }


def _figures(url: str, namespace: str) -> dict[str, dict[str, Any]]:
    """By job. Series without a namespace count too, since a static scrape configuration gives none."""
    here = f'namespace=~"{namespace}|"'
    loop = "stoker_loader_loop_seconds_total"
    in_use = f'sum by (job, rank, loader) (rate({loop}{{{here},state=~"model|wait"}}[5m]))'
    in_model = f'sum by (job) (rate({loop}{{{here},state="model"}}[5m]))'
    found: dict[str, dict[str, Any]] = collections.defaultdict(dict)
    for labels, share in _query(url, f"{in_model} / sum by (job) ({in_use})"):
        found[labels.get("job", "")]["busy_share"] = share
    # All ranks wait for the slowest, and count that as their model's time: any other verdict comes first.
    verdicts = f"stoker_loader_verdict{{{here}}} == 1 and on (job, rank, loader) {in_use} > 0"
    counts = _query(url, f"count by (job, verdict) ({verdicts})")
    for labels, _ in sorted(counts, key=lambda series: (series[0].get("verdict") != "model", series[1])):
        found[labels.get("job", "")]["verdict"] = labels.get("verdict")
    # A job that follows its data has moved on from what it declared.
    for labels, _ in _query(url, f'stoker_loader_data_info{{{here},rank="0",loader="train",version!=""}}'):
        found[labels.get("job", "")]["data_version"] = labels["version"]
    return found


def _query(url: str, expression: str) -> _Series:
    address = f"{url.rstrip('/')}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
    try:
        with urllib.request.urlopen(address, timeout=_TIMEOUT_SECONDS) as reply:
            series = [
                (dict(one["metric"]), float(one["value"][1])) for one in json.load(reply)["data"]["result"]
            ]
    except urllib.error.HTTPError as error:
        raise JobError(f"{url}: Prometheus answered {error.code} {error.reason}") from None
    except (OSError, http.client.HTTPException) as error:
        raise JobError(f"{url}: Prometheus did not answer: {getattr(error, 'reason', error)}") from None
    except (ValueError, KeyError, TypeError, IndexError):
        raise JobError(f"{url}: what answered is not Prometheus") from None
    return [(labels, value) for labels, value in series if math.isfinite(value)]


def _table(rows: list[dict[str, Any]], has_figures: bool) -> str:
    lines = [
        ["NAME", "KIND", "STATE", "VERSION", "READS", "CACHE", *["BUSY", "VERDICT"] * has_figures, "DATA"]
    ]
    for row in rows:
        cells = [
            row["name"],
            row["kind"],
            row["state"] + (f" ({row['detail']})" if row["detail"] else ""),
            row["data_version"],
            row["bytes_per_second"] and f"{byte_size(sum(row['bytes_per_second'].values()))}/s",
            row["cache_bytes_per_pod"] and byte_size(row["cache_bytes_per_pod"]),
            *[row["busy_share"] is not None and f"{row['busy_share']:.0%}", row["verdict"]] * has_figures,
            row["data"],
        ]
        lines.append([visible(cell) if cell else "-" for cell in cells])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
