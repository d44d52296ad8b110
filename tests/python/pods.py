"""Runs pods' own command lines on this machine, with their variables, mounts and host names.

They share a network that has only a loopback interface, so a Job's fixed ports meet nobody else's.
"""

import concurrent.futures
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import stoker as sk

PATIENCE_SECONDS = 600


def expanded(text, variables):
    """As the kubelet does it."""
    return re.sub(
        r"\$\$|\$\(([^)]*)\)", lambda found: variables.get(found[1], found[0]) if found[1] else "$", text
    )


def command_and_variables(container, fields=None):
    variables = {}
    for variable in container["env"]:
        if source := variable.get("valueFrom"):
            variables[variable["name"]] = fields[source["fieldRef"]["fieldPath"]]
        else:
            variables[variable["name"]] = expanded(variable["value"], variables)
    return [expanded(word, variables) for word in container["command"] + container["args"]], variables


def run_pods(pods, config_maps, claims, folder):
    """Returns for each pod the status and the output of each container that ran."""
    folder.mkdir()
    addresses = [f"127.0.0.{number}" for number, _ in enumerate(pods, 1)]
    names = [f"{pod['spec']['hostname']}.{pod['spec']['subdomain']}" for pod in pods]
    hosts = [f"{address} {name}\n" for address, name in zip(addresses, names, strict=True)]
    (folder / "hosts").write_text("".join([*hosts, "127.0.0.1 localhost\n"]))
    plans = []
    for pod, address in zip(pods, addresses, strict=True):
        head, spec = pod["metadata"], pod["spec"]
        fields = {"status.podIP": address}
        fields |= {
            f"metadata.{kind}['{k}']": v for kind in ("labels", "annotations") for k, v in head[kind].items()
        }
        volumes = {
            one["name"]: _volume(one, config_maps, claims, folder / head["name"]) for one in spec["volumes"]
        }
        containers = spec["initContainers"] + spec["containers"]
        plans.append([_sandboxed(container, fields, volumes, folder / "hosts") for container in containers])
    command = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--unshare-pid", "--proc", "/proc"]
    command += ["--die-with-parent", sys.executable, __file__]
    done = subprocess.run(
        command, input=json.dumps(plans), stdout=subprocess.PIPE, text=True, timeout=PATIENCE_SECONDS
    )
    return json.loads(done.stdout)


def _volume(volume, config_maps, claims, folder):
    if claim := volume.get("persistentVolumeClaim"):
        return claims[claim["claimName"]]
    (path := folder / volume["name"]).mkdir(parents=True)
    for name, text in config_maps[volume["configMap"]["name"]].items() if "configMap" in volume else ():
        (path / name).write_text(text)
    return path


def _sandboxed(container, fields, volumes, hosts):
    command, variables = command_and_variables(container, fields)
    image = {
        "PATH": f"{Path(sys.executable).parent}:{os.defpath}",
        "PYTHONPATH": str(Path(sk.__file__).parents[1]),
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    # The root is a new one, so that a mount makes no folder on this machine.
    words = ["bwrap", "--clearenv", "--dev", "/dev"]
    for top in Path("/").iterdir():
        words += ["--bind", top, top] if top.is_dir() and top.name != "dev" else []
    words += ["--ro-bind", hosts, "/etc/hosts"]
    for mount in container["volumeMounts"]:
        words += [
            "--ro-bind" if mount.get("readOnly") else "--bind",
            volumes[mount["name"]],
            mount["mountPath"],
        ]
    for name, value in (image | variables).items():
        words += ["--setenv", name, value]
    return list(map(str, [*words, "--", *command]))


def _run_in_turn(commands):
    results = []
    for command in commands:
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        results.append((done.returncode, done.stdout))
        if done.returncode:
            break
    return results


if __name__ == "__main__":
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        print(json.dumps(list(threads.map(_run_in_turn, json.load(sys.stdin)))))
