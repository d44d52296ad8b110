"""A virtual machine with RDMA and no card: Debian's kernel under QEMU, with soft RoCE and an NFS server.

It has no network card. It sees this machine's files, read-only, and so runs the Stoker under test.
"""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

# Where `./run test --all` unpacks the kernel, BusyBox and the NFS server.
PACKAGES = Path(sys.prefix, "rdma-guest")
ADDRESS = "192.0.2.1"

BOOT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
for module in virtio_pci 9pnet_virtio 9p; do modprobe $module; done
share="mount -t 9p -o trans=virtio,msize=512000"
$share,ro,cache=loose host /host
for place in /host/run /host/var/lib; do mount -t tmpfs none $place; done
mount -t proc none /host/proc; mount -t sysfs none /host/sys; mount -t devtmpfs none /host/dev
mkdir -p /host/dev/shm /host/run/shared /host/run/bin /host/run/lib /host/var/lib/nfs
$share shared /host/run/shared
cp /bin/busybox /host/run/bin
for module in $(cat /modules); do modprobe $module; done
chroot /host /run/bin/busybox sh -ex /run/shared/script.sh
echo "the script ended with status $?"
poweroff -f
"""

# RDMA is the server's only transport, so nothing can fall back to TCP.
SERVE = """
ulimit -l unlimited
ip link set lo up
ip link add d0 type dummy; ip address add {address}/24 dev d0; ip link set d0 up
rdma link add rxe0 type rxe netdev d0
/run/bin/busybox mount -t nfsd none /proc/fs/nfsd
touch /var/lib/nfs/etab /var/lib/nfs/rmtab
export_folder() {{
  mkdir -p $1; /run/bin/busybox mount -t tmpfs none $1
  exportfs -i -o rw,fsid=$2,insecure,no_root_squash,no_subtree_check {address}:$1
}}
export_folder /run/exports 0
for node in $(seq {nodes}); do export_folder /run/exports/$node $node; done
rpc.mountd -N 2 -N 3 --no-tcp --no-udp
echo "-3 +4" > /proc/fs/nfsd/versions
echo 10 > /proc/fs/nfsd/nfsv4gracetime
echo "rdma 20049" > /proc/fs/nfsd/portlist
echo 4 > /proc/fs/nfsd/threads
for node in $(seq {nodes}); do
  mkdir -p /run/nodes/$node
  /run/bin/busybox mount -t nfs4 -o vers=4.2,proto=rdma,port=20049,addr={address},clientaddr={address} \\
    {address}:/$node /run/nodes/$node
done
"""
MODULES = "dummy crc32_generic crc32c_generic rdma_rxe nfsd nfsv4 rpcrdma"


def _modules_needed(folder, names):
    """The files of these modules, and of those that they depend on."""
    files = {path.name.partition(".")[0].replace("-", "_"): path for path in folder.rglob("*.ko")}
    found, wanted = {}, list(names)
    while wanted:
        name = wanted.pop().replace("-", "_")
        if name in files and name not in found:  # Others are built in.
            found[name] = files[name]
            depends = files[name].read_bytes().partition(b"\0depends=")[2].partition(b"\0")[0]
            wanted += depends.decode().split(",")
    return found.values()


def _make_initramfs(folder, release):
    root = folder / "initramfs"
    modules = root / "lib/modules" / release
    for place in (root / "bin", root / "host", modules):
        place.mkdir(parents=True)
    busybox = shutil.copy(PACKAGES / "bin/busybox", root / "bin")
    names = ["virtio_pci", "9pnet_virtio", "9p", *MODULES.split()]
    for path in _modules_needed(PACKAGES / "lib/modules" / release, names):
        shutil.copy(path, modules)
    subprocess.run([busybox, "depmod", "-b", root, release], check=True)
    (root / "modules").write_text(MODULES)
    (root / "init").write_text(BOOT)
    (root / "init").chmod(0o755)
    paths = "\n".join(str(path.relative_to(root)) for path in root.rglob("*")).encode()
    archive = subprocess.check_output([busybox, "cpio", "-o", "-H", "newc"], input=paths, cwd=root)
    (folder / "initramfs.cpio").write_bytes(archive)
    return folder / "initramfs.cpio"


def run_in_guest(command, shared, nodes, scratch):
    """Runs a command with NFS mounts at /run/nodes/1 and so on, and the folder `shared` at /run/shared."""
    assert (PACKAGES / "unpacked").exists(), "the test needs what ./run test --all unpacks"
    kernel = max(PACKAGES.glob("boot/vmlinuz-*"))
    variables = {
        "PATH": f"{PACKAGES}/usr/sbin:/usr/sbin:/usr/bin:/sbin:/bin",
        "LD_LIBRARY_PATH": f"{PACKAGES}/usr/lib/x86_64-linux-gnu",
        "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
        "HOME": "/run",
        "TMPDIR": "/run",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    (shared / "script.sh").write_text(
        shlex.join(["export", *(f"{name}={value}" for name, value in variables.items())])
        + SERVE.format(address=ADDRESS, nodes=nodes)
        + shlex.join(map(str, command))
    )
    qemu = ["qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-m", "1536", "-nic", "none", "-no-reboot"]
    qemu += ["-nodefaults", "-display", "none", "-serial", "stdio"]
    qemu += ["-append", "console=ttyS0 panic=-1 quiet no_timer_check"]  # A busy host would fail that check.
    qemu += ["-kernel", kernel, "-initrd", _make_initramfs(scratch, kernel.name.removeprefix("vmlinuz-"))]
    qemu += ["-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"]
    qemu += ["-virtfs", f"local,path={shared},mount_tag=shared,security_model=none"]
    console = subprocess.check_output(qemu, stdin=subprocess.DEVNULL, timeout=1500).decode(errors="replace")
    assert "the script ended with status 0" in console, console
    return console
