"""The API server, through `kubectl`: it knows every way to sign in, and follows a long list's pages."""

import functools
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

from stoker.cli.job.declared import Object
from stoker.cli.outcome import JobError

_REQUEST_SECONDS = 30
_COMMAND_SECONDS = 300
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_NO_ANSWER = re.compile(
    r"Unable to connect|connection to the server|You must be logged in|provide credentials|"
    r"dial tcp|Client\.Timeout|deadline exceeded|getting credentials"
)


class RefusedError(JobError):
    """The server answered, and said no."""

    @property
    def is_forbidden(self) -> bool:
        """To this user, as opposed to a refusal of the object itself."""
        return bool(re.search(r'User ".*" cannot ', str(self)))


class Cluster:
    def __init__(self, context: str | None, namespace: str | None) -> None:
        program = shutil.which("kubectl")
        if program is None:
            raise JobError("this needs kubectl, which is not on the PATH")
        self._command = [program, *([f"--context={context}"] if context else [])]
        try:
            # Asked even if the namespace is known: without a context, kubectl would try localhost:8080.
            own = self._run(
                "config", "view", "--minify", "--output=jsonpath={.contexts[0].context.namespace}"
            )
            # Within a pod, this flag would keep kubectl from using the pod's own account.
            self._command.append(f"--request-timeout={_REQUEST_SECONDS}s")
        except RefusedError as error:
            if context or "KUBERNETES_SERVICE_HOST" not in os.environ or not _OWN_NAMESPACE.exists():
                raise JobError(f"kubectl knows no such cluster: {error}") from None
            own = _OWN_NAMESPACE.read_text()
        self.namespace = namespace or own.strip() or "default"

    def objects(self, kind: str, *options: str) -> list[Object]:
        """Those of the namespace, unless the options say otherwise."""
        found: list[Object] = json.loads(self._ask("get", kind, "--output=json", *options))["items"]
        return found

    def everywhere(self, kind: str, *options: str) -> tuple[list[Object], bool]:
        """Those of all namespaces, and True; or, if that is forbidden, those of this one."""
        try:
            return self.objects(kind, "--all-namespaces", *options), True
        except RefusedError as error:
            if not error.is_forbidden:
                raise
            return self.objects(kind, *options), False

    def get(self, kind: str, name: str) -> Object | None:
        found: Object | None = json.loads(
            self._ask("get", kind, name, "--ignore-not-found", "--output=json") or "null"
        )
        return found

    def has(self, kind: str, name: str) -> bool:
        """Reads nothing of it, as befits a Secret."""
        return bool(self._ask("get", kind, name, "--ignore-not-found", "--output=name"))

    def existing(self, manifests: str) -> list[Object]:
        """The objects that applying these would change."""
        reply = self._ask("get", "--ignore-not-found", "--output=json", "--filename=-", text=manifests)
        found = json.loads(reply or '{"items": []}')
        return list(found.get("items", [found]))

    @functools.cached_property
    def has_argo(self) -> bool:
        return "argoproj.io/v1alpha1" in self._run("api-versions").split() and "workflows.argoproj.io" in (
            self._run("api-resources", "--api-group=argoproj.io", "--output=name").split()
        )

    def apply(self, manifests: str, dry_run: bool = False) -> list[str]:
        """Returns the objects' names."""
        # Not --server-side: the server then reads JSON as YAML, and mistakes some control characters.
        options = ["--output=name", "--filename=-"]
        return self._ask("apply", *options, *["--dry-run=server"] * dry_run, text=manifests).split()

    def admit(self, thing: Object) -> Object:
        """What the server would make of it. Nothing is stored."""
        options = "--dry-run=server", "--output=json", "--filename=-"
        admitted: Object = json.loads(self._ask("create", *options, text=json.dumps(thing)))
        return admitted

    def _ask(self, *arguments: str, text: str = "") -> str:
        return self._run(f"--namespace={self.namespace}", *arguments, text=text)

    def _run(self, *arguments: str, text: str = "") -> str:
        try:
            done = subprocess.run(
                [*self._command, *arguments],
                input=text.encode(),
                capture_output=True,
                timeout=_COMMAND_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise JobError(f"kubectl did not end within {_COMMAND_SECONDS} s") from None
        if done.returncode == 0:
            return done.stdout.decode()
        lines = done.stderr.decode(errors="replace").splitlines()
        # Its own log repeats what the last line says.
        words = " ".join(line for line in lines if not re.match(r"[IWE]\d{4} |Warning: ", line))
        words = re.sub(r'Error from server( \(\w+\))?: |^error: |error when \w+ "STDIN": ', "", words)
        if _NO_ANSWER.search(words) and "webhook" not in words:
            raise JobError(f"the API server cannot be used: {words}")
        raise RefusedError(words or f"kubectl ended with status {done.returncode}")
