"""Arrays come back as NumPy and safetensors wrote them, and nothing is ever unpickled."""

import io
import json
import pickle
import struct
import zipfile

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from policies import assert_policy_holds

import stoker as sk

DTYPES = ["?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "c8", "c16"]
SAMPLE = np.arange(6, dtype=np.float32).reshape(2, 3)


def read(source, key=None, **options):
    return sk.Tensor("path", key=key).read(source, **options)


def written(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def npy(array, version=None):
    return written(lambda file: np.lib.format.write_array(file, array, version))


def npz(save=np.savez, **arrays):
    return written(lambda file: save(file, **arrays))


def npy_with(header, values=b""):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header.encode() + values


def npy_claiming(shape):
    return npy_with(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}", bytes(24))


def safetensors_with(size, **tensors):
    header = {k: {"dtype": t, "shape": s, "data_offsets": o} for k, (t, s, o) in tensors.items()}
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + bytes(size)


def zipped(content, method=zipfile.ZIP_STORED, comment=b""):
    def write(file):
        with zipfile.ZipFile(file, "w", method) as archive:
            archive.writestr("a.npy", content)
            archive.comment = comment

    return written(write)


def noise(dtype, shape):
    rng = np.random.default_rng(0)
    values = rng.uniform(0, 100, shape) + (1j * rng.uniform(size=shape) if "c" in dtype else 0)
    return np.asarray(values > 50 if "?" in dtype else values).astype(dtype)


def assert_same(ours, array):
    assert (ours.dtype, ours.shape) == (array.dtype.newbyteorder("="), array.shape)
    assert np.array_equal(ours, array)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_in_every_order_of_bytes_and_axes(dtype):
    for byte_order in "<>":
        for layout in (np.ascontiguousarray, np.asfortranarray):
            array = layout(noise(byte_order + dtype, (2, 3, 1, 5)))
            for content in (npy(array), npz(a=array), npz(np.savez_compressed, a=array)):
                assert_same(read(content), array)
    if dtype[0] != "c":
        assert_same(read(safetensors.numpy.save({"a": noise(dtype, (4, 3))})), noise(dtype, (4, 3)))


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1,), (700, 1000)])
def test_any_shape(shape):
    array = noise("f4", shape)
    contents = [npy(array, version) for version in [(1, 0), (2, 0), (3, 0)]]
    for content in (
        *contents,
        npz(a=array),
        npz(np.savez_compressed, a=array),
        safetensors.numpy.save({"a": array}),
    ):
        assert_same(read(content), array)


def test_a_header_from_python_2():
    header = "{'shape': (2L, 3L), 'fortran_order': False, 'descr': '<f4', }\n"
    assert_same(read(npy_with(header, SAMPLE.tobytes())), SAMPLE)


def test_zip64_and_a_long_comment(monkeypatch):
    assert_same(read(zipped(npy(SAMPLE), comment=b"x" * 60000)), SAMPLE)
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    for save in (np.savez, np.savez_compressed):
        content = npz(save, a=-SAMPLE, b=SAMPLE)
        assert b"PK\6\6" in content
        assert_same(read(content, "b"), SAMPLE)


@pytest.mark.parametrize(
    "save",
    [
        lambda a: npz(**a),
        lambda a: npz(np.savez_compressed, **a),
        lambda a: safetensors.numpy.save(a, {"format": "np"}),
    ],
    ids=["stored", "deflated", "safetensors"],
)
def test_keys_choose_among_many(tmp_path, save):
    arrays = {f"latent/é{i:03}": SAMPLE + i for i in range(300)}
    path = tmp_path / "told_by_content.bin"
    path.write_bytes(save(arrays))
    for key in ("latent/é000", "latent/é170", "latent/é299"):
        assert_same(read(path, key), arrays[key])
    with pytest.raises(
        sk.DataError, match=r'holds 300 arrays; choose one with key=: "latent/é000", .* and 280 more'
    ):
        read(path)
    with pytest.raises(sk.DataError, match='no array named "mask"; its keys are "latent/é000"'):
        read(path, "mask")


def test_bfloat16_reaches_torch_bit_for_bit(tmp_path):
    latents = torch.randn(4, 16, 3, 5, generator=torch.Generator().manual_seed(0)).bfloat16()
    paths = [tmp_path / f"{i}.safetensors" for i in range(4)]
    for path, latent in zip(paths, latents, strict=True):
        safetensors.torch.save_file({"latent": latent, "mask": latent[0, 0] > 0}, path, {"format": "pt"})
    fields = {"latent": sk.Tensor("path", key="latent"), "mask": sk.Tensor("path", key="mask")}
    batch = next(iter(sk.Loader(sk.open({"path": paths}), fields, batch_size=4, framework="torch")))
    assert batch["latent"].dtype == torch.bfloat16 and torch.equal(batch["latent"], latents)
    assert torch.equal(batch["mask"], latents[:, 0, 0] > 0)
    assert torch.equal(read(paths[1], "latent", framework="torch"), latents[1])
    with pytest.raises((TypeError, ValueError), match=r"bfloat16.*torch"):
        read(paths[0], "latent")


def test_shapes_that_differ_are_padded_or_listed():
    arrays = [noise("i4", shape) + 1 for shape in [(2, 3), (4, 1), (0, 2)]]
    data, fields = sk.open({"path": [npy(array) for array in arrays]}), {"x": sk.Tensor("path")}
    batch = next(iter(sk.Loader(data, fields, batch_size=3, collate="pad")))
    assert batch.info["x"].shape.tolist() == [[2, 3], [4, 1], [0, 2]]
    expected = [np.pad(a, [(0, 4 - a.shape[0]), (0, 3 - a.shape[1])]) for a in arrays]
    assert_same(batch["x"], np.stack(expected))
    for ours, array in zip(
        next(iter(sk.Loader(data, fields, batch_size=3, collate="list")))["x"], arrays, strict=True
    ):
        assert_same(ours, array)


@pytest.mark.parametrize("collate", ["stack", "pad"])
def test_dtypes_that_differ_are_never_reinterpreted(collate):
    data = sk.open({"path": [npy(SAMPLE), npy(SAMPLE.astype(np.int32))]})
    with pytest.raises(ValueError, match=r"float32.*int32"):
        next(iter(sk.Loader(data, {"x": sk.Tensor("path")}, batch_size=2, collate=collate)))


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 0x10]) + content[at + 1 :]


def with_unpacked_size(archive, size):
    at = archive.index(b"PK\1\2") + 24
    return archive[:at] + struct.pack("<I", size) + archive[at + 4 :]


STORED, DEFLATED = npz(a=SAMPLE), npz(np.savez_compressed, a=noise("f8", 1000))
REFUSED = {
    "empty": (b"", "is empty"),
    "lfs_pointer": (
        b"version https://git-lfs.github.com/spec/v1\n",
        "not the tensor file; run `git lfs pull`",
    ),
    "other": (bytes(range(256)), "not an npy, npz or safetensors file"),
    "pickle": (pickle.dumps(SAMPLE), "is a pickle"),
    "torch_save": (written(lambda file: torch.save(torch.ones(2), file)), "torch.save"),
    "old_torch_save": (
        written(lambda f: torch.save(torch.ones(2), f, _use_new_zipfile_serialization=False)),
        "is a pickle",
    ),
    "objects": (npy(np.array([{}, []], object)), "never unpickles"),
    "objects_in_npz": (npz(a=np.array([{}], object)), "never unpickles"),
    "structured": (npy(np.zeros(2, "i4,f4")), "structured"),
    "text": (npy(np.array(["abc"])), '"<U3"'),
    "nameless_bfloat16": (npy(np.zeros(2, "V2")), "save that with safetensors"),
    "npy_version_4": (b"\x93NUMPY\4" + npy(SAMPLE)[7:], "version 4"),
    "npy_cut_in_header": (npy(SAMPLE)[:40], "truncated"),
    "npy_cut_in_values": (npy(SAMPLE)[:-1], "needs 24 bytes, and 23 are there"),
    "npy_claims_a_terabyte": (npy_claiming((1 << 38,)), "truncated"),
    "npy_shape_overflows": (npy_claiming((1 << 62, 4, 6)), "impossible"),
    "npy_shape_negative": (npy_claiming((-2, -3)), "impossible"),
    "npy_empty_but_vast": (npy_claiming((0, 1 << 40)), "impossible"),
    "npy_header_is_code": (npy_claiming("(print(1),)"), "damaged npy header"),
    "npz_empty": (npz(), "holds no arrays"),
    "npz_cut": (STORED[:-30], "truncated"),
    "npz_flipped_value": (flipped(STORED, STORED.index(SAMPLE.tobytes()) + 6), "CRC"),
    "npz_flipped_header": (STORED.replace(b"<f4", b"<i4"), "CRC"),
    "npz_flipped_deflate": (flipped(DEFLATED, 4000), "damaged ZIP"),
    "npz_claims_too_much": (with_unpacked_size(DEFLATED, 1 << 31), "more bytes than the file can hold"),
    "npz_bzip2": (zipped(npy(SAMPLE), zipfile.ZIP_BZIP2), "only deflate"),
    "safetensors_cut": (safetensors.numpy.save({"a": SAMPLE})[:-1], "truncated"),
    "safetensors_cut_in_header": (safetensors.numpy.save({"a": SAMPLE})[:20], "truncated"),
    "safetensors_not_json": (struct.pack("<Q", 2) + b"{x", "not JSON"),
    "safetensors_wrong_shape": (safetensors_with(8, a=("F32", [3], [0, 8])), "does not match"),
    "safetensors_backwards": (safetensors_with(8, a=("U8", [8], [8, 0])), "not a range"),
    "safetensors_negative": (safetensors_with(8, a=("U8", [8], [-8, 0])), "not a list of counts"),
    "safetensors_float8": (safetensors_with(8, a=("F8_E4M3", [8], [0, 8])), "F8_E4M3"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_read_says_why(name):
    content, cause = REFUSED[name]
    with pytest.raises(sk.DataError) as raised:
        read(content)
    assert cause in raised.value.reason


def test_a_key_is_checked_like_the_rest():
    with pytest.raises(sk.DataError, match="overlap"):
        read(safetensors_with(8, a=("U8", [6], [0, 6]), b=("U8", [4], [4, 8])), "a")
    with pytest.raises(sk.DataError, match="leave key= out"):
        read(npy(SAMPLE), "a")


@pytest.mark.parametrize("policy", ["raise", "skip", "replace"])
def test_bad_tensors_follow_the_error_policy(tmp_path, policy):
    causes = {str(tmp_path / "gone"): "no such file"}
    for name in (
        "empty",
        "torch_save",
        "objects",
        "npy_cut_in_values",
        "npz_flipped_value",
        "safetensors_cut",
    ):
        (tmp_path / name).write_bytes(REFUSED[name][0])
        causes[str(tmp_path / name)] = REFUSED[name][1]
    (tmp_path / "good").write_bytes(STORED)
    assert_policy_holds(policy, sk.Tensor("path"), str(tmp_path / "good"), causes)
