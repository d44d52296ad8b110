"""The metrics, the alert rules and the dashboard, judged by Prometheus and promtool."""

import contextlib
import gc
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
import urllib.parse
import urllib.request
import weakref
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families
from s3_server import free_port

import stoker as sk

MONITORING = Path(__file__).parents[2] / "monitoring"
FIELDS = {"v": sk.Video("path", sk.Clip(2))}


def program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}:{sys.prefix}/prometheus/usr/bin")
    assert found, f"./run test provides {name}"
    return found


def promtool(*arguments, stdin=None):
    done = subprocess.run([program("promtool"), *arguments], input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def get(url):
    with urllib.request.urlopen(url, timeout=60) as reply:
        return reply.read().decode()


def samples_in(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def test_promtool_accepts_the_metrics_and_they_are_the_loaders_figures(numbered):
    job = 'a "job"\n\\ \udcff'
    train, val = (sk.Loader(sk.open(numbered), FIELDS, batch_size=2, rank=1, world_size=2) for _ in range(2))
    with train, val, sk.serve_metrics({"train": train, "val": val}, port=0, job=job) as server:
        assert server.url == f"http://127.0.0.1:{server.port}/metrics"
        list(train)
        train.close()
        text = get(server.url)
    promtool("check", "metrics", stdin=text)
    samples = samples_in(text)
    assert {(one.labels["job"], one.labels["rank"]) for one in samples} == {('a "job"\n\\ \\udcff', "1")}

    def value(name, **labels):
        (found,) = (
            one
            for one in samples
            if one.name == f"stoker_loader_{name}" and labels.items() <= one.labels.items()
        )
        return found.value

    stats = train.stats()
    assert (value("samples_total", loader="train"), value("samples_total", loader="val")) == (6, 0)
    assert value("read_bytes_total", loader="train") == stats["read_bytes"] > 0
    assert value("batch_latency_seconds_bucket", loader="train", le="+Inf") == 1  # Two were start-up.
    assert value("verdict", loader="train", verdict=stats["verdict"]) == 1
    decoding = value("stage_seconds_total", loader="train", stage="decode", state="cpu")
    assert decoding == stats["stages"]["decode"]["cpu_seconds"] > 0
    manual = (MONITORING.parent / "docs/diagnosis.md").read_text()
    assert [
        name for name in re.findall(r"# TYPE stoker_loader_(\w+)", text) if f"`{name}`" not in manual
    ] == []


def test_promtool_accepts_the_rules_and_each_fires_only_for_its_fault():
    promtool("check", "config", MONITORING / "prometheus.yml")
    promtool("test", "rules", Path(__file__).with_name("alerts_test.yml"))


def test_ranks_on_one_machine_take_ports_of_their_own(numbered, monkeypatch):
    loader = sk.Loader(sk.open(numbered), FIELDS, rank=0, world_size=8)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with sk.serve_metrics(
            loader, port=port
        ) as server:  # Without a launcher's word, the next that is free.
            assert port < server.port < port + 8
        monkeypatch.setenv("LOCAL_RANK", "3")
        with pytest.raises(OSError, match=f"port {port} is in use; give another port"):
            sk.serve_metrics(loader, port=port - 3)
    with sk.serve_metrics(loader, port=port - 3) as server:
        assert server.port == port


def test_serving_does_not_keep_a_loader_alive(numbered):
    loader = sk.Loader(sk.open(numbered), FIELDS)
    next(iter(loader))
    with sk.serve_metrics(loader, port=0) as server:
        dropped = weakref.ref(loader)
        del loader
        gc.collect()
        assert dropped() is None
        assert [one.value for one in samples_in(get(server.url)) if one.name.endswith("_batches_total")] == [
            1
        ]


@contextlib.contextmanager
def running_prometheus(folder, targets):
    """With the shipped configuration, but for its targets and its pace. Yields a function that queries it."""
    config = yaml.safe_load((MONITORING / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(MONITORING / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"] = [{"targets": targets}]
    (folder / "config.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    options = [f"--config.file={folder}/config.yml", f"--storage.tsdb.path={folder}/data"]
    server = subprocess.Popen([program("prometheus"), *options, f"--web.listen-address={address}"])

    def query(expression):
        """Waits for a result."""
        url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        deadline = time.monotonic() + 90
        while time.monotonic() < deadline and server.poll() is None:
            with contextlib.suppress(OSError):
                if result := [
                    one for one in json.loads(get(url))["data"]["result"] if one["value"][1] != "NaN"
                ]:
                    return result
            time.sleep(0.2)
        pytest.fail(f"no result for {expression}")

    query.url = f"http://{address}"
    try:
        yield query
    finally:
        server.terminate()
        server.wait()


@pytest.mark.slow
def test_prometheus_scrapes_running_loaders_and_answers_every_query(numbered, tmp_path):
    stop = threading.Event()

    def train(loader):
        while not stop.is_set():
            for _ in loader:
                time.sleep(0.1 if loader.rank == 0 else 0.002)

    hooks = [None, lambda sample, ctx: time.sleep(0.1)]
    loaders = [sk.Loader(sk.open(numbered), FIELDS, rank=r, world_size=2, map=hooks[r]) for r in range(2)]
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(sk.serve_metrics(one, port=0, job="run-7")) for one in loaders]
        for loader in loaders:
            thread = threading.Thread(target=train, args=(stack.enter_context(loader),))
            thread.start()
            stack.callback(thread.join)
            stack.callback(stop.set)
        query = stack.enter_context(running_prometheus(tmp_path, [f"127.0.0.1:{s.port}" for s in servers]))

        query('stoker_loader_verdict{job="run-7",rank="0",verdict="model"} == 1')
        query('stoker_loader_verdict{job="run-7",rank="1",verdict="python"} == 1')
        dashboard = json.loads((MONITORING / "grafana.json").read_text())
        values = {"$job": "run-7", "$loader": "train", "$rank": "(0|1)", "$__rate_interval": "1m"}
        expressions = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
        for variable in dashboard["templating"]["list"][1:]:
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            expressions.append(f"sum by ({label}) ({series})")
        for expression in expressions:
            query(re.sub(r"\$\w+", lambda name: values[name[0]], expression))
        for name in set(re.findall(r"stoker_loader_\w+", (MONITORING / "alerts.yml").read_text())):
            query(name)
        # The recording rule takes rates over five minutes, and wants half a minute of use.
        (waiting,) = query('ALERTS{alertname="StokerModelWaits"}')
        assert waiting["metric"]["rank"] == "1"
        assert query("sum(resets(stoker_loader_loop_seconds_total[5m]))")[0]["value"][1] == "0"
