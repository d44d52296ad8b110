"""A real Kubernetes control plane on loopback. It has no kubelet, so its nodes are only objects."""

import contextlib
import itertools
import json
import secrets
import subprocess
import sys
import time
from pathlib import Path

from s3_server import free_port

PROGRAMS = Path(sys.prefix, "kubernetes/bin")
PATIENCE_SECONDS = 240
CONTROLLERS = "job,resourcequota,serviceaccount"


def eventually(find):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := find()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.3)
    return found


class Cluster:
    """Its kubeconfig has the contexts `admin`, which is the current one, and `guest`, who has no rights."""

    def __init__(self, folder, url):
        self.folder, self.url, self.config = folder, url, folder / "kubeconfig"
        self.environment = {"KUBECONFIG": str(self.config), "KUBECACHEDIR": str(folder / "cache")}
        self.namespace = "default"
        self._numbers = itertools.count()
        self._used = []

    def kubectl(self, *arguments, text=None, check=True):
        command = [PROGRAMS / "kubectl", f"--namespace={self.namespace}", *arguments]
        done = subprocess.run(command, input=text, env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout if done.returncode == 0 else None

    def create(self, api_version, kind, name, namespace=None, labels=None, annotations=None, **members):
        head = {"name": name, "labels": labels, "annotations": annotations}
        thing = {"apiVersion": api_version, "kind": kind, "metadata": head, **members}
        options = [f"--namespace={namespace or self.namespace}", "--filename=-", "--output=json"]
        return json.loads(self.kubectl("create", *options, text=json.dumps(thing)))

    def get(self, *what):
        found = json.loads(self.kubectl("get", *what, "--output=json"))
        return found.get("items", found)

    def set_status(self, kind, name, **status):
        patch = json.dumps({"status": status})
        self.kubectl("patch", kind, name, "--subresource=status", "--type=merge", f"--patch={patch}")

    def new_namespace(self, labels=None):
        self.namespace = f"team-{next(self._numbers)}"
        self._used.append(self.namespace)
        self.create("v1", "Namespace", self.namespace, labels=labels)
        eventually(lambda: self.get("serviceaccounts"))
        return self.namespace

    def add_node(self, name, cpu="16", memory="64Gi", disk="100Gi", gpus="1", labels=None, taints=()):
        size = {"cpu": cpu, "memory": memory, "ephemeral-storage": disk, "nvidia.com/gpu": gpus, "pods": "20"}
        self.create("v1", "Node", name, labels=labels, status={"capacity": size, "allocatable": size})
        # A new node is tainted as not ready, until its kubelet would say otherwise.
        self.kubectl(
            "patch", "node", name, "--type=merge", "-p", json.dumps({"spec": {"taints": list(taints)}})
        )

    def pods_of(self, job, count, phase="Pending"):
        """Waits for so many, and gives them by their index."""

        def find():
            pods = self.get("pods", f"--selector=job-name={job}", f"--field-selector=status.phase={phase}")
            return len(pods) == count and sorted(pods, key=lambda pod: pod["spec"]["hostname"])

        return eventually(find)

    def clear(self):
        while self._used:
            namespace = f"--namespace={self._used.pop()}"
            for kind in ("jobs", "pods"):
                self.kubectl("delete", kind, namespace, "--all", "--force", "--wait=false")
        self.kubectl("delete", "nodes", "--all")

    def install_argo_kinds(self):
        """Without a schema, as Argo's own minimal definitions are."""
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        for kind in ("Workflow", "CronWorkflow"):
            spec = {
                "group": "argoproj.io",
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": f"{kind.lower()}s"},
                "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
            }
            name = f"{kind.lower()}s.argoproj.io"
            self.create("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec=spec)
            self.kubectl("wait", "--for=condition=established", f"crd/{name}")


@contextlib.contextmanager
def _running(folder, name, *options):
    assert (PROGRAMS / name).exists(), f"./run test --all installs {name}"
    with (folder / f"{name}.log").open("wb") as log:
        process = subprocess.Popen([PROGRAMS / name, *options], env={}, cwd=folder, stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def running_cluster(folder):
    client, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    port = free_port()
    cluster = Cluster(folder, f"https://127.0.0.1:{port}")
    tokens = {user: secrets.token_hex(16) for user in ("admin", "guest")}
    (folder / "tokens.csv").write_text(
        f"{tokens['admin']},admin,1,system:masters\n{tokens['guest']},guest,2\n"
    )
    key = subprocess.run(["openssl", "genrsa", "2048"], check=True, capture_output=True).stdout
    (folder / "accounts.key").write_bytes(key)
    server = {"server": cluster.url, "certificate-authority": str(folder / "certificates/apiserver.crt")}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "admin",
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": user, "user": {"token": token}} for user, token in tokens.items()],
        "contexts": [{"name": user, "context": {"cluster": "test", "user": user}} for user in tokens],
    }
    cluster.config.write_text(json.dumps(config))
    with contextlib.ExitStack() as stack:
        etcd = [f"--listen-client-urls={client}", f"--advertise-client-urls={client}", "--unsafe-no-fsync"]
        etcd += [f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"]
        stack.enter_context(_running(folder, "etcd", *etcd, f"--initial-cluster=default={peer}"))
        options = f"""
            --etcd-servers={client} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
            --secure-port={port}
            --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24 --cert-dir=certificates
            --token-auth-file=tokens.csv --authorization-mode=RBAC --service-account-issuer={cluster.url}
            --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key
        """
        api = stack.enter_context(_running(folder, "kube-apiserver", *options.split()))
        eventually(lambda: api.poll() is not None or cluster.kubectl("get", "--raw=/readyz", check=False))
        assert api.poll() is None, (folder / "kube-apiserver.log").read_text()
        helper = [f"--kubeconfig={cluster.config}", "--secure-port=0", "--leader-elect=false"]
        stack.enter_context(
            _running(folder, "kube-controller-manager", *helper, f"--controllers={CONTROLLERS}")
        )
        stack.enter_context(_running(folder, "kube-scheduler", *helper))
        yield cluster
