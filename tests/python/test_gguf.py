"""GGUF files, checked against the format's own package."""

import struct

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as TensorType
from gguf import GGUFValueType as ValueType

import adjoin as aj
from processes import adjoin, adjoin_error, adjoin_json
from weight_files import assert_same, write_gguf

SCALARS = {
    ValueType.UINT8: 255,
    ValueType.INT8: -128,
    ValueType.UINT16: 65535,
    ValueType.INT16: -32768,
    ValueType.UINT32: 2**32 - 1,
    ValueType.INT32: -(2**31),
    ValueType.UINT64: 2**64 - 1,
    ValueType.INT64: -(2**63),
    ValueType.FLOAT32: 0.15625,
    ValueType.FLOAT64: 0.1,
    ValueType.BOOL: True,
    ValueType.STRING: 'größe\0"\n',
}


@pytest.fixture
def tensors(rng):
    arrays = {
        name: rng.uniform(0, 9, (2, 3, 5)).astype(name)
        for name in ("f2", "f4", "f8", "i1", "i2", "i4", "i8")
    }
    arrays["four axes"] = rng.standard_normal((2, 1, 3, 7), np.float32)
    arrays["empty"] = np.zeros((0, 4), np.float32)
    arrays["größe"] = rng.standard_normal(3, np.float32)
    return arrays


def text(string):
    return struct.pack("<Q", len(string)) + string


def key(name, kind, payload):
    return text(name) + struct.pack("<I", kind) + payload


def listed(kind, count):
    return struct.pack("<IQ", kind, count)


def tensor(name=b"x", extents=(2,), kind=TensorType.F32, offset=0):
    return text(name) + struct.pack(f"<I{len(extents)}QIQ", len(extents), *extents, kind, offset)


def packed(keys=(), tensors=(), data=b"", version=3, counts=None, alignment=32):
    header = b"GGUF" + struct.pack("<IQQ", version, *(counts or (len(tensors), len(keys))))
    header += b"".join([*keys, *tensors])
    return header + bytes(-len(header) % alignment) + data


@pytest.mark.parametrize("alignment", [None, 1, 8, 64, 4096])
def test_reads_what_the_package_writes(alignment, tensors, tmp_path):
    path = write_gguf(
        tmp_path / "w", tensors, alignment and (lambda w: w.add_custom_alignment(alignment))
    )
    assert_same({t.name: t.data for t in gguf.GGUFReader(path).tensors}, tensors)
    whole = path.read_bytes()
    for source in (path, whole, whole + bytes(5000), whole[:4] + b"\2" + whole[5:]):
        assert_same(aj.load_weights(source), tensors)


def test_an_alignment_need_not_be_a_power_of_two_nor_the_end_padded():
    keys = [key(b"general.alignment", ValueType.UINT32, struct.pack("<I", 24))]
    described = [tensor(b"second", offset=24), tensor(b"first")]
    whole = packed(keys, described, struct.pack("<8f", *range(8)), alignment=24)
    assert {n: a.tolist() for n, a in aj.load_weights(whole).items()} == {
        "first": [0, 1],
        "second": [6, 7],
    }
    assert aj.load_weights(packed(alignment=1)) == {}


def test_metadata_of_every_type(tmp_path):
    def prepare(writer):
        for kind, value in SCALARS.items():
            writer.add_key_value(f"one.{kind.name}", value, kind)
            writer.add_key_value(f"list.{kind.name}", [value] * 3, ValueType.ARRAY, sub_type=kind)
        writer.add_token_list([f"token {number}" for number in range(2000)])

    path = write_gguf(tmp_path / "w", {}, prepare)
    fields = gguf.GGUFReader(path).fields
    expected = {name: field.contents() for name, field in fields.items() if name[:5] != "GGUF."}
    for source in (path, path.read_bytes()):
        assert repr(sorted(aj.load_metadata(source).items())) == repr(sorted(expected.items()))


def test_nested_and_empty_lists_and_text_that_is_not_utf8(tmp_path):
    nested = [[1, 2], ["a"], [[0.5], [True, False]]]
    path = write_gguf(tmp_path / "w", {}, lambda writer: writer.add_array("nested", nested))
    assert aj.load_metadata(path)["nested"] == nested
    keys = [key(kind.name.encode(), ValueType.ARRAY, listed(kind, 0)) for kind in ValueType]
    assert aj.load_metadata(packed(keys)) == {kind.name: [] for kind in ValueType}
    assert aj.load_metadata(packed([key(b"k", ValueType.STRING, text(b"a\xe4"))])) == {
        "k": "a\udce4"
    }


def test_tensors_map_the_file(tmp_path):
    path = write_gguf(tmp_path / "mapped.gguf", {"x": np.arange(5000.0)})
    loaded = aj.load_weights(path)
    with open("/proc/self/maps") as maps:
        assert str(path) in maps.read()
    path.unlink()
    assert float(loaded["x"][4999]) == 4999


@pytest.mark.parametrize("small_first_shard", [False, True])
def test_any_part_of_a_split_model_gives_the_whole(small_first_shard, tensors, tmp_path):
    write_gguf(
        tmp_path / "m.gguf", tensors, split_max_tensors=4, small_first_shard=small_first_shard
    )
    parts = sorted(tmp_path.iterdir())
    assert len(parts) == 3 + small_first_shard
    for part in parts:
        assert_same(aj.load_weights(part), tensors)
        assert aj.load_metadata(part)["general.architecture"] == "test"

    with pytest.raises(aj.FormatError, match="a part of a split model"):
        aj.load_weights(parts[0].read_bytes())
    parts[2].write_bytes(parts[1].read_bytes())
    with pytest.raises(aj.FormatError, match=rf"{parts[2].name}' calls itself part 2"):
        aj.load_weights(parts[0])
    parts[2].unlink()
    with pytest.raises(aj.FileError, match=parts[2].name):
        aj.load_weights(parts[0])


@pytest.mark.parametrize("kind", TensorType, ids=lambda kind: kind.name)
def test_a_tensor_type_is_read_or_named(kind):
    name = kind.name.lower()
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    whole = packed([], [tensor(extents=(elements, 3), kind=kind)], bytes(3 * size))
    assert aj.load_metadata(whole) == {}
    if name in {dtype.value for dtype in aj.DType}:
        loaded = aj.load_weights(whole)["x"]
        assert (loaded.dtype.value, loaded.shape) == (name, (3, elements))
        with pytest.raises(aj.FormatError, match="truncated"):
            aj.load_weights(whole[:-1])
    else:
        with pytest.raises(aj.UnsupportedError, match=f'"x" of type {name}, which'):
            aj.load_weights(whole)


def test_other_versions_and_byte_orders_are_named(tensors, tmp_path):
    for version in (1, 4):
        with pytest.raises(aj.UnsupportedError, match=f"version {version}"):
            aj.load_weights(packed(version=version))
    with pytest.raises(aj.UnsupportedError, match="big-endian"):
        aj.load_weights(write_gguf(tmp_path / "w", tensors, endianess=gguf.GGUFEndian.BIG))


ONE = key(b"k", ValueType.UINT8, b"\1")
BAD_FILES = {
    "byte 8: the header counts 9223372036854775808 tensors": packed(counts=(2**63, 0)),
    "keys, and the limit is 65536": packed(counts=(0, 65537)),
    "truncated at byte 32: the header counts 1000 keys at byte 16": packed(counts=(0, 1000)),
    "bytes of a name, and the limit": packed([struct.pack("<Q", 2**40)], data=bytes(32)),
    'key "k" counts 1099511627776 bytes of text': packed(
        [key(b"k", ValueType.STRING, struct.pack("<Q", 2**40))]
    ),
    'key "k" counts 2305843009213693952 numbers': packed(
        [key(b"k", ValueType.ARRAY, listed(ValueType.UINT64, 2**61))]
    ),
    "strings within lists, and the limit": packed(
        [key(b"k", ValueType.ARRAY, listed(ValueType.STRING, 2**24 + 1))]
    ),
    "nests more than 16": packed([key(b"k", ValueType.ARRAY, listed(ValueType.ARRAY, 1) * 10**5)]),
    'byte 33: key "k" has the unknown type 13': packed([key(b"k", 13, b"")]),
    'key "k" occurs twice': packed([ONE, ONE]),
    "is not UTF-8": packed([], [tensor(b"\xff")], bytes(8)),
    'alignment" of 0': packed([key(b"general.alignment", ValueType.UINT32, bytes(4))]),
    "another kind of value": packed([key(b"general.alignment", ValueType.STRING, text(b"8"))]),
    "9 axes": packed([], [tensor(extents=(1,) * 9)], bytes(4)),
    'tensor "x" has an impossible shape': packed([], [tensor(extents=(2**32, 2**32))]),
    "must not be negative": packed([], [tensor(extents=(2**63, 0))]),
    "no multiple of the alignment": packed([], [tensor(offset=4)], bytes(32)),
    "is out of range": packed([], [tensor(offset=2**64 - 32)], bytes(32)),
    'expected 8 bytes of tensor "x" from byte 64': packed([], [tensor()], bytes(7)),
    'tensor "y" overlaps "x"': packed(
        [], [tensor(extents=(9,)), tensor(b"y", offset=32)], bytes(40)
    ),
    'tensor "x" occurs twice': packed([], [tensor(), tensor(offset=32)], bytes(40)),
}


@pytest.mark.parametrize("words", BAD_FILES)
def test_a_bad_file_is_named_with_its_fault(words, tmp_path):
    (tmp_path / "bad").write_bytes(BAD_FILES[words])
    with pytest.raises(aj.FormatError, match=words) as caught:
        aj.load_weights(tmp_path / "bad")
    assert str(tmp_path / "bad") in str(caught.value)


def test_inspect(tmp_path):
    def prepare(writer):
        writer.add_array("lists", [list(range(10)), ["\x1b"]])
        writer.add_float32("epsilon", 1e-5)
        writer.add_bool("flag", True)

    path = write_gguf(tmp_path / "no ending", {"w": np.zeros((3, 5), np.float16)}, prepare)
    assert adjoin("inspect", path).splitlines() == [
        "weights     1 tensors, 15 elements, 0.0 MiB",
        "metadata    epsilon: 1e-05",
        "metadata    flag: true",
        'metadata    general.architecture: "test"',
        r'metadata    lists: [[0, 1, 2, 3, 4, 5, 6, 7, ... 10 in all], ["\x1b"]]',
        "tensor      w: f16[3, 5]",
    ]
    assert "need an ONNX model" in adjoin_error("inspect", path, "--quantize", "int4")
    report = adjoin_json("inspect", path)
    assert report["tensors"] == [{"name": "w", "dtype": "f16", "shape": [3, 5]}]
    assert (report["bytes"], report["metadata"]["flag"]) == (30, True)
    first = report["metadata"]["lists"]["first_values"][0]
    assert first == {"length": 10, "first_values": list(range(8))}

    aj.save_weights(tmp_path / "model.safetensors", {"w": np.ones(2)}, metadata={"format": "pt"})
    assert adjoin_json("inspect", tmp_path)["metadata"] == {"format": "pt"}
    (tmp_path / "page.gguf").write_text("<html></html>")
    assert "is a web page" in adjoin_error("inspect", tmp_path / "page.gguf")
