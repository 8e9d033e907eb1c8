"""safetensors and .npz files, checked against the formats' own packages."""

import io
import json
import struct
import zipfile

import numpy as np
import pytest
import safetensors
from safetensors.numpy import load_file, save, save_file

import adjoin as aj
from op_table import ALL
from weight_files import archived, assert_same

VECTOR = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}


@pytest.fixture
def weights(rng):
    arrays = {str(dtype): rng.uniform(0, 3, (3, 5)).round(1).astype(dtype) for dtype in ALL}
    arrays["scalar"] = np.array(2.5, np.float32)
    arrays["empty"] = np.zeros((0, 7), np.float16)
    arrays['größe/"[{\\\n' + "[" * 40] = rng.standard_normal(7)
    return arrays


def packed(header, data=bytes(8)):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def test_reads_what_the_package_writes(weights, tmp_path):
    save_file(weights, tmp_path / "model.safetensors", metadata={"format": "pt"})
    for source in (tmp_path, tmp_path / "model.safetensors", save(weights)):
        assert_same(aj.load_weights(source), weights)
    assert aj.load_metadata(tmp_path) == {"format": "pt"}
    assert aj.load_weights(save({})) == aj.load_metadata(save(weights)) == {}


def test_the_package_reads_what_is_written(weights, tmp_path, device):
    path = tmp_path / "w"
    weights["view"] = np.arange(12.0).reshape(3, 4).T[::-1]
    moved = {**weights, "scalar": aj.device_put(weights["scalar"], device)}
    aj.save_weights(path, moved, metadata={"note": 'é"\n'})
    assert_same(load_file(path), weights)
    with safetensors.safe_open(path, "numpy") as file:
        assert file.metadata() == {"note": 'é"\n'}


@pytest.mark.parametrize("padding", range(8))
def test_tensors_may_be_misaligned(padding, tmp_path):
    header = {"a": {"dtype": "F64", "shape": [2], "data_offsets": [3, 19], "extra": 1}}
    header["b"] = {"dtype": "BOOL", "shape": [3], "data_offsets": [0, 3]}
    text = json.dumps(header).encode() + b" " * padding
    (tmp_path / "w").write_bytes(packed(text, b"\0\1\7" + struct.pack("<2d", 1.5, -2)))
    loaded = aj.load_weights(tmp_path / "w")
    assert (loaded["a"] * 2).tolist() == [3, -4]
    assert aj.astype(loaded["b"], aj.int32).tolist() == [0, 1, 1]


def test_arrays_map_the_file_and_neither_changes_the_other(tmp_path):
    path = tmp_path / "mapped.safetensors"
    aj.save_weights(path, {"x": np.arange(5000.0), "y": np.arange(5000.0)})
    loaded = aj.load_weights(path)
    with open("/proc/self/maps") as maps:
        assert str(path) in maps.read()
    aj.jit(lambda x: x + 1, donate_argnums=0)(loaded["x"])
    assert load_file(path)["x"][7] == 7
    aj.save_weights(path, {"y": -loaded["y"]})
    assert float(loaded["y"][4999]) == 4999


def test_shards(weights, tmp_path):
    places = {name: f"part-{number % 3}.safetensors" for number, name in enumerate(weights)}
    for file in set(places.values()):
        save_file({n: w for n, w in weights.items() if places[n] == file}, tmp_path / file)
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {"total_size": 1}, "weight_map": places}, indent=2))
    assert_same(aj.load_weights(tmp_path), weights)
    assert_same(aj.load_weights(index), weights)

    for file, error, words in [
        ("part-0.safetensors", aj.FormatError, "lacks the tensor"),
        ("../part-0.safetensors", aj.FormatError, "a file beside it"),
        ("..", aj.FileError, "not a regular file"),
        ("part-9.safetensors", aj.FileError, "part-9"),
    ]:
        index.write_text(json.dumps({"weight_map": {"absent": file}}))
        with pytest.raises(error, match=words):
            aj.load_weights(tmp_path)
    index.unlink()
    with pytest.raises(aj.FileError, match="holds neither"):
        aj.load_weights(tmp_path)


BAD_FILES = {
    "is truncated": packed({"x": VECTOR}, bytes(7)),
    "at most 100000000 bytes": b"\xff" * 8 + b"{}",
    'expected a safetensors, GGUF or .npz file, got "Entry not found"': b"Entry not found",
    "more than 8388608 values": packed(b"[" + b"0," * 2**23),
    "65 numbers in 'shape'": packed({"x": {**VECTOR, "shape": [2] + [1] * 64}}),
    "expected JSON": packed(b'{"x": }'),
    "expected a JSON object": packed([1]),
    "out of range": packed(b'{"x": 1e999}'),
    "nests more than 16": packed(b"[" * 100_000),
    "needs 'dtype'": packed({"x": 3}),
    "needs 'shape'": packed({"x": {**VECTOR, "shape": [-2]}}),
    "needs 'data_offsets'": packed({"x": {**VECTOR, "data_offsets": [2**63, 2**63 + 8]}}),
    "8 apart": packed({"x": {**VECTOR, "data_offsets": [0, 4]}}),
    "malformed at byte 8": packed({"x": {**VECTOR, "shape": [2**62, 2**62]}}),
    "overlaps another": packed({"x": VECTOR, "y": VECTOR}),
    "bytes of no tensor": packed({"x": {**VECTOR, "data_offsets": [4, 12]}}, bytes(12)),
    "the file's end": packed({"x": VECTOR}, bytes(9)),
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "web page": b"\n<!DOCTYPE html><html></html>",
}


@pytest.mark.parametrize("words", BAD_FILES)
def test_a_bad_file_is_named_with_its_fault(words, tmp_path):
    (tmp_path / "bad").write_bytes(BAD_FILES[words])
    with pytest.raises(aj.FormatError, match=words) as caught:
        aj.load_weights(tmp_path / "bad")
    assert str(tmp_path / "bad") in str(caught.value)


def test_every_truncation_is_refused():
    whole = save({"x": np.ones(3, np.float32)})
    for length in range(len(whole)):
        with pytest.raises(aj.FormatError, match="truncated"):
            aj.load_weights(whole[:length])


def test_an_unknown_dtype_is_named():
    with pytest.raises(aj.UnsupportedError, match=r'"x" of dtype "F8_E4M3"'):
        aj.load_weights(packed({"x": {**VECTOR, "dtype": "F8_E4M3"}}))


@pytest.mark.parametrize("name", ["__metadata__", "\udc80", 3])
def test_a_failed_save_keeps_the_old_file(name, tmp_path):
    (tmp_path / "w").write_text("old")
    with pytest.raises(aj.ArgumentError):
        aj.save_weights(tmp_path / "w", {name: np.ones(2)})
    assert (tmp_path / "w").read_text() == "old"


@pytest.mark.parametrize("is_wide", [False, True])
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(save, is_wide, weights, rng, tmp_path, monkeypatch):
    if is_wide:
        # Makes every size and offset take the form that those over 4 GiB do.
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1)
    del weights[str(aj.bfloat16)]
    weights["large"] = np.asfortranarray(rng.standard_normal((701, 599)))
    weights["zeros"] = np.zeros(10**7, np.uint8)
    (tmp_path / "w.npz").write_bytes(archived(save, **weights))
    assert_same(aj.load_weights(tmp_path / "w.npz"), weights)
    assert aj.load_weights(archived(save)) == {}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_npz_never_gives_other_numbers(save):
    whole = archived(save, x=np.arange(9.0))
    for at in range(len(whole)):
        with pytest.raises(aj.FormatError):
            aj.load_weights(whole[:at])
        try:
            loaded = aj.load_weights(whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :])
        except (aj.FormatError, aj.UnsupportedError):
            continue
        assert [array.tolist() for array in loaded.values()] == [list(range(9))]


def test_an_archive_whose_directory_is_cut_short_is_refused():
    whole = archived(np.savez, x=np.ones(2), y=np.ones(2))
    first_entry = whole.rindex(b"PK\1\2") - whole.index(b"PK\1\2")
    with pytest.raises(aj.FormatError, match="a directory of 2 members, got 1"):
        aj.load_weights(whole[:-10] + struct.pack("<I", first_entry) + whole[-6:])


def test_archives_of_other_things_are_refused():
    with pytest.raises(aj.UnsupportedError, match=r'"x.npy" in the buffer holds elements'):
        aj.load_weights(archived(np.savez, x=np.array([{}])))
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("model/data.pkl", "")
    with pytest.raises(aj.UnsupportedError, match=r"model/data\.pkl"):
        aj.load_weights(file.getvalue())
