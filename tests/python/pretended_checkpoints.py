"""Checkpoints on the pretended GPU; see gpu.py. pretended_loader.py runs the comparisons for a real one."""

import os

import pytest
import safetensors.torch
import torch.distributed.checkpoint as dcp

import stoker as sk
from checkpoints import assert_same, every_kind, noise
from stoker._device import on_gpu
from stoker.torch_checkpoint import Reader, Writer

pytestmark = [
    pytest.mark.usefixtures("gpu"),
    pytest.mark.filterwarnings("ignore:torch.distributed is disabled"),
]


def on_host(tensors):
    assert all(tensor.is_cuda for tensor in tensors.values())
    return {name: tensor.cpu() for name, tensor in tensors.items()}


@pytest.mark.parametrize("way", ["cufile", "cufile fails", "server"])
def test_every_way_to_the_gpu(gpu, tmp_path, way):
    tensors = every_kind() | {"large": noise(1001, 1001)}
    url = tmp_path / "model.safetensors"
    if way == "server":
        url = f"memory://{os.getpid()}/model.safetensors"
        sk.save_tensors(url, tensors).wait()
    else:
        safetensors.torch.save_file(tensors, url)
    gpu.set("cufile_fails", way == "cufile fails")
    assert_same(on_host(sk.load_tensors(url, device="cuda", framework="torch")), tensors)


def test_a_save_comes_after_the_streams_work(gpu, tmp_path):
    new, synchronisations = noise(500, 300), gpu.count("device_synchronisations")
    weight, update = on_gpu([noise(500, 300), new], 0)
    gpu.read_later(gpu.current_stream, update, into=weight)
    saving = sk.save_tensors(tmp_path / "m", {"w": weight, "tied": weight})
    weight.zero_()
    saving.wait()
    assert_same(safetensors.torch.load_file(tmp_path / "m"), {"w": new, "tied": new})
    assert gpu.count("device_synchronisations") == synchronisations


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_distributed_checkpoint_keeps_to_the_streams_order(gpu, tmp_path, asynchronous):
    new = noise(2100, 2100)
    weight, update, target, stale = on_gpu([noise(2100, 2100), new, new * 0, new * 0], 0)
    gpu.read_later(gpu.current_stream, update, into=weight)
    if asynchronous:
        dcp.async_save({"w": weight}, storage_writer=Writer(tmp_path)).result()
    else:
        dcp.save({"w": weight}, storage_writer=Writer(tmp_path))
    gpu.read_later(gpu.current_stream, stale, into=target)
    dcp.load({"w": target}, storage_reader=Reader(tmp_path))
    gpu.run(gpu.current_stream)
    assert_same(on_host({"w": target}), {"w": new})
