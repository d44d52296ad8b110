"""`stoker job k8s`."""

import argparse
import dataclasses
import os
import re
import sys
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import urlsplit

import yaml

from stoker import __version__
from stoker._core import without_secrets
from stoker._locations import is_remote, is_s3
from stoker._storage import PLACE_VARIABLES
from stoker.cli import files
from stoker.cli.html import visible
from stoker.cli.job import argo, manifests, program, sizing, stores
from stoker.cli.job.cluster import Cluster
from stoker.cli.job.declared import Declaration, Object
from stoker.cli.job.manifests import Training
from stoker.cli.job.portable import Portable
from stoker.cli.job.preflight import Finding, Preflight
from stoker.cli.job.yaml_text import Block, document
from stoker.cli.outcome import JobError, Outcome, UsageError

_SECRET_NAME = re.compile(r"(SECRET|PASSWORD|PASSWD|TOKEN|(^|[_.]|API|ACCESS)KEY)(_ID)?$", re.IGNORECASE)
_DRIVER_CAPABILITIES = {"NVIDIA_DRIVER_CAPABILITIES": "compute,utility,video"}
_OWN_PATHS = ("/stoker", "/dev/shm")
_MOST_CONFIG_MAP_BYTES = 128 << 10  # `kubectl apply` keeps an escaped copy in an annotation of 256 KiB.
_MOST_RANKS_PER_NODE = 64


def run(arguments: argparse.Namespace) -> Outcome:
    _check_usage(arguments)
    pipeline = Portable(arguments.pipeline)
    _check_device(arguments, pipeline)
    # Before they are escaped for YAML and Kubernetes.
    pipeline.refuse_secrets_in("\n".join([*arguments.passed_on, *arguments.env, *arguments.spark_option]))
    files.check_destination(arguments.output, apart_from=arguments.pipeline)
    cluster = Cluster(arguments.context, arguments.namespace) if arguments.check or arguments.submit else None
    measured = sizing.Measured.from_bench(arguments.measured) if arguments.measured else None
    if arguments.offline:
        pipeline.notes += program.unpinned_note(pipeline)
    else:
        pipeline.open(pin=not arguments.schedule)
        # What is bad in a source need not be in its pack.
        measured = measured or sizing.dry_run(pipeline, arguments.seconds, forgiving=bool(arguments.argo))
    training, objects = _Plan(arguments, pipeline, measured).objects()
    head = [f"Made by `stoker job k8s`, with Stoker {__version__}.", *training.requests.basis]
    text = "".join(f"# {line}\n" for line in head) + "---\n".join(map(document, objects))
    pipeline.refuse_secrets_in(text)
    for note in pipeline.notes:
        print(f"stoker job: {visible(note)}", file=sys.stderr)
    if arguments.output:
        with files.replacing(arguments.output) as file:
            file.write(text.encode())

    facts: dict[str, Any] = {
        "name": training.name,
        "manifests": list(yaml.safe_load_all(text)),
        "measured": measured and dataclasses.asdict(measured),
        "notes": pipeline.notes,
        "checks": None,
        "submitted": [],
    }
    if cluster is None:
        return Outcome(facts, f"Wrote {arguments.output}" if arguments.output else text.rstrip("\n"))
    findings = Preflight(cluster, training, text, arguments.node_limit).run()
    facts["checks"] = {name: dataclasses.asdict(finding) for name, finding in findings.items()}
    lines = [line for name, finding in findings.items() for line in _described(name, finding)]
    failed = any(finding.status == "fail" for finding in findings.values())
    if arguments.submit and failed:
        lines.append("\nNothing was submitted.")
    elif arguments.submit:
        facts["submitted"] = cluster.apply(text)
        lines.append(f"\nSubmitted to {cluster.namespace}: {', '.join(facts['submitted'])}")
    return Outcome(facts, "\n".join(lines), failed)


def _described(name: str, finding: Finding) -> list[str]:
    status = finding.status.replace("_", " ")
    line = f"{name.replace('_', ' '):<12}{status.upper() if status == 'fail' else status:<9}"
    return [line + visible(finding.summary), *[" " * len(line) + f"{finding.remedy}"] * bool(finding.remedy)]


def _check_usage(arguments: argparse.Namespace) -> None:
    if not arguments.passed_on:
        raise UsageError("name the training script after --, as in: --image IMAGE -- train.py --epochs 10")
    if re.fullmatch(r"python[\d.]*|torchrun", first := os.path.basename(arguments.passed_on[0])):
        raise UsageError(f"leave out {first}: what follows -- is given to torchrun, as in: -- train.py")
    needs = {"schedule": "argo", "spark_option": "argo", "dest_option": "argo", "timezone": "schedule"}
    for option, other in needs.items():
        if getattr(arguments, option) and getattr(arguments, other) is None:
            raise UsageError(f"--{option.replace('_', '-')} needs --{other}")
    if (arguments.ranks_per_node or arguments.gpus) > _MOST_RANKS_PER_NODE:
        raise UsageError(f"a node has at most {_MOST_RANKS_PER_NODE} ranks")
    if arguments.memory is not None and arguments.memory < 2**26:
        raise UsageError("--memory is too little for any pod; give it with a unit, as in 64GiB")
    for name, _, value in (setting.partition("=") for setting in arguments.env):
        if _SECRET_NAME.search(name) or without_secrets(value) != value:
            raise UsageError(f"--env {name}: a manifest may hold no secret; name a Secret with --secret")
    for option in arguments.spark_option:
        name, _, value = option.removeprefix("--conf=").partition("=")
        if value and _SECRET_NAME.search(name) and not re.search(r"\.(secretKeyRef|secrets)\.", name):
            raise UsageError(
                f"--spark-option {name}: a manifest may hold no secret; name a Secret with --secret"
            )
    for text in [*arguments.passed_on, *arguments.env, *arguments.claim, *arguments.spark_option]:
        _require_unicode(text)


def _check_device(arguments: argparse.Namespace, pipeline: Portable) -> None:
    """The dry run is on the CPU, so these would show only in the pods' gate."""
    file, device = pipeline.file, str(pipeline.file.option("device"))
    if file.uses_gpu and not arguments.gpus:
        raise UsageError(f"{pipeline.path} needs a GPU for its device or decoder, but --gpus is 0")
    if device.startswith("cuda") and file.framework != "torch":
        raise JobError(f"{pipeline.path}: device: {device} needs framework: torch in the file")
    if device.startswith("cuda") and device != "cuda" and (device, arguments.gpus) != ("cuda:0", 1):
        raise JobError(f"{pipeline.path}: write device: cuda and not {device}, so that each rank has its own")


def _require_unicode(text: str) -> None:
    if re.search("[\ud800-\udfff]", text):
        raise UsageError(f"{visible(text)}: Kubernetes takes only text that is UTF-8")


class _Plan:
    """From the command line and the pipeline to the objects. It adds to the pipeline's notes."""

    def __init__(
        self, arguments: argparse.Namespace, pipeline: Portable, measured: sizing.Measured | None
    ) -> None:
        self._arguments, self._pipeline, self._measured = arguments, pipeline, measured
        self._name = arguments.name or pipeline.name
        self._dest = None if arguments.argo is None else stores.destination(arguments.argo)
        self._drop_profiles()
        self._dest_storage = stores.storage_of_destination(pipeline, arguments.dest_option)
        self._source_media = stores.media_of(pipeline)
        self._media = [(self._dest, self._dest_storage.get("endpoint"))] if self._dest else self._source_media
        media = (at for at, _ in self._source_media + self._media)
        self._locations = stores.behind([*pipeline.file.sources, *media])
        for text in [pipeline.shown, *pipeline.places, self._dest or ""]:
            _require_unicode(text)
        self._volumes = self._mounts()
        self._environment = self._variables()

    def objects(self) -> tuple[Training, list[Object]]:
        arguments, pipeline = self._arguments, self._pipeline
        training = self._training()
        self._note_what_pods_lack()
        text = self._pipeline_text(training)
        if self._dest is None:
            return training, manifests.plain_job(training, text)
        source = Declaration(pipeline.shown, pipeline.version)
        append = {"append": True} if arguments.schedule else {}
        preparation = argo.Preparation(
            program=_for_config_map(program.write(pipeline, self._name, self._dest_storage, None, append)),
            dest=self._dest,
            spark_options=arguments.spark_option,
            source=source,
            schedule=arguments.schedule,
            timezone=arguments.timezone,
        )
        return training, argo.workflow(training, preparation, text)

    def _training(self) -> Training:
        arguments, pipeline = self._arguments, self._pipeline
        ranks = arguments.ranks_per_node or max(arguments.gpus, 1)
        is_fetched = any(is_remote(location) for location, _ in self._media)
        requests = sizing.requests_for(pipeline, self._measured, ranks, arguments.step_ms, is_fetched)
        given = {"cores": arguments.cpu, "memory_bytes": arguments.memory, "cache_bytes": arguments.cache}
        requests = dataclasses.replace(
            requests, **{name: own for name, own in given.items() if own is not None}
        )
        rate = arguments.bandwidth or arguments.nodes * (requests.bytes_per_second or 0)
        bandwidth = stores.shared_out(rate, self._media, self._environment, self._volumes) if rate else {}
        declaration = Declaration(
            self._dest or pipeline.shown,
            argo.VERSION if self._dest else pipeline.version,
            bandwidth,
            dict.fromkeys(bandwidth, arguments.store_limit) if arguments.store_limit else {},
            requests.cache_bytes,
        )
        secrets = dict.fromkeys(arguments.secret, False)
        if not secrets and any(map(is_remote, self._locations)):
            secrets = {manifests.DEFAULT_SECRET: not pipeline.keys}
        return Training(
            name=self._name,
            namespace=arguments.namespace,
            image=arguments.image,
            command=list(map(self._with_mounted_pipeline, arguments.passed_on)),
            nodes=arguments.nodes,
            ranks_per_node=ranks,
            gpus=arguments.gpus,
            requests=requests,
            limits=arguments.limits,
            step_ms=arguments.step_ms,
            retries=arguments.retries,
            environment=self._environment,
            secrets=secrets,
            volumes=self._volumes,
            node_selector=dict(setting.split("=", 1) for setting in arguments.node_selector),
            tolerate=arguments.tolerate,
            service_account=arguments.service_account,
            user=arguments.user,
            follows=not self._dest and any(source.get("follow") for source in pipeline.sources),
            declaration=declaration,
        )

    def _with_mounted_pipeline(self, argument: str) -> str:
        flag, sign, value = argument.partition("=") if argument.startswith("-") else ("", "", argument)
        return flag + sign + manifests.PIPELINE if value == self._pipeline.path else argument

    def _pipeline_text(self, training: Training) -> Block:
        pipeline = self._pipeline
        tree, sources = dict(pipeline.tree), pipeline.sources
        tree.pop("pack", None)
        if self._dest:
            order = tree.get("order")
            if isinstance(order, dict) and isinstance(order.get("weights"), list):
                raise JobError(
                    f"{pipeline.path}: a pack is one dataset, so with --argo weights must be a column"
                )
            tree.pop("filter", None)
            pack = {"source": self._dest, "format": "pack", "version": argo.VERSION}
            sources = [manifests.without_blanks(pack | {"storage": self._dest_storage})]
        tree["data"] = sources if len(sources) > 1 else sources[0]
        tree.pop("cache", None)
        if training.requests.cache_bytes:
            tree["cache"] = {
                "path": manifests.CACHE,
                "size": manifests.quantity(training.requests.cache_bytes),
            }
            if self._pipeline.cache_epochs > 1:
                tree["cache"]["epochs"] = self._pipeline.cache_epochs
        return _for_config_map(document(tree))

    def _drop_profiles(self) -> None:
        for source in self._pipeline.sources:
            if profile := source.get("storage", {}).pop("profile", None):
                self._pipeline.notes.append(f"pods have no profile {profile!r}, so it was left out")
            if source.get("storage") == {}:
                del source["storage"]

    def _mounts(self) -> dict[str, str]:
        volumes: dict[str, str] = {}
        for claim, _, given in (text.partition(":") for text in self._arguments.claim):
            path = "/" + os.path.normpath(given).lstrip("/")
            if path == "/" or path in volumes or any(map(PurePosixPath(path).is_relative_to, _OWN_PATHS)):
                raise UsageError(f"--claim: {path} is taken; choose another path")
            if self._dest and "{{" in path:
                raise UsageError(f"--claim: Argo would take the braces of {path} for a variable")
            volumes[path] = claim
        return volumes

    def _variables(self) -> dict[str, str]:
        """Pods must reach the store that the dry run did."""
        given = dict(setting.split("=", 1) for setting in self._arguments.env)
        if self._pipeline.file.uses_nvdec:  # Without `video`, a container gets no libnvcuvid.
            given = _DRIVER_CAPABILITIES | given
        if not any(map(is_s3, self._locations)):
            return given
        endpoints = () if stores.endpoint_in(given) else PLACE_VARIABLES["endpoint"]
        names = (*endpoints, *PLACE_VARIABLES["region"])
        found = {name: without_secrets(os.environ[name]) for name in names if os.environ.get(name)}
        return found | given

    def _note_what_pods_lack(self) -> None:
        pipeline, notes = self._pipeline, self._pipeline.notes
        settings = [self._dest_storage, *(source.get("storage", {}) for source in pipeline.sources)]
        local = [at for at in self._locations if at.startswith(("/", "file://"))]
        local += [storage["ca_bundle"] for storage in settings if storage.get("ca_bundle")]
        if unmounted := [at for at in local if not stores.store_of(at, None, self._volumes)]:
            if self._dest in unmounted:
                raise UsageError(f"--argo {self._dest}: a pack there would go with its pod; mount a --claim")
            notes.append(
                f"pods see {unmounted[0]} only if the image has it; mount it with --claim CLAIM:PATH"
            )
        usual = stores.endpoint_in(self._environment)
        for endpoint in {own or usual for at, own in self._source_media + self._media if is_s3(at)}:
            if endpoint and urlsplit(endpoint).hostname in ("localhost", "127.0.0.1", "::1"):
                notes.append(f"in a pod, {endpoint} is the pod itself; give --env AWS_ENDPOINT_URL=URL")
        if not self._dest and any(condition.probe for condition in pipeline.file.filter):
            notes.append("for the filter, every rank probes every file at each start; --argo does that once")
        if pipeline.keys:
            if any(keys != pipeline.keys[0] for keys in pipeline.keys):
                raise JobError(f"{pipeline.path}: its sources have different keys, and a pod has one set")
            secret = (self._arguments.secret or [manifests.DEFAULT_SECRET])[0]
            notes.append(
                f"the file's keys were left out; the Secret {secret} needs {', '.join(pipeline.keys[0])}"
            )


def _for_config_map(text: str) -> Block:
    if len(text.encode(errors="replace")) > _MOST_CONFIG_MAP_BYTES:
        raise JobError("a job's pipeline has at most 128 KiB; put its rows in a manifest")
    return Block(text)
