"""Every reader of weights, on small files that are cut or changed at every byte."""

import os
import re

import numpy as np
import pytest
from safetensors.numpy import save

import adjoin as aj
from weight_files import archived, write_gguf

ARRAYS = {"matrix": np.arange(16, dtype=np.float32).reshape(2, 8), "é": np.arange(32, dtype="i1")}


def gguf_file(folder):
    def prepare(writer):
        writer.add_custom_alignment(16)
        writer.add_array("lists", [[1, 2], ["a", "b"]])

    return write_gguf(folder / "whole", ARRAYS, prepare).read_bytes()


FILES = {
    "gguf": gguf_file,
    "safetensors": lambda _: save(ARRAYS, {"format": "pt"}),
    "npz": lambda _: archived(np.savez, **ARRAYS),
    "compressed npz": lambda _: archived(np.savez_compressed, **ARRAYS),
}


@pytest.fixture(params=FILES)
def whole(request, tmp_path):
    return FILES[request.param](tmp_path)


def test_a_cut_anywhere_is_reported_with_the_file_and_the_place(whole, tmp_path):
    path = tmp_path / "cut"
    path.write_bytes(whole)
    for length in reversed(range(len(whole))):
        os.truncate(path, length)
        words = re.escape(f"'{path}' is truncated at byte {length}:")
        with pytest.raises(aj.FormatError, match=words):
            aj.load_weights(path)


def test_a_changed_byte_gives_a_typed_error_or_arrays_that_the_file_could_hold(whole):
    for at, byte in enumerate(whole):
        for other in {0, 0x7F, 0x80, 0xFF, ord("9"), byte ^ 1, (byte + 16) % 256} - {byte}:
            changed = whole[:at] + bytes([other]) + whole[at + 1 :]
            try:
                aj.load_metadata(changed)
                loaded = aj.load_weights(changed)
            except (aj.FormatError, aj.UnsupportedError) as error:
                message = str(error)
            else:
                assert sum(
                    array.size * array.dtype.size_bytes // array.dtype.block_size
                    for array in loaded.values()
                ) <= len(whole)
                continue
            assert "the buffer" in message


@pytest.mark.parametrize("name", ["m.gguf", "m.npz", "m.safetensors", "m.safetensors.index.json"])
@pytest.mark.parametrize("load", [aj.load_weights, aj.load_metadata])
def test_what_a_failed_download_leaves_is_named(load, name, tmp_path):
    for words, contents in {
        "a Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\r\noid sha256:00\r\n",
        "a web page": b"\xef\xbb\xbf<HTML lang=en>",
    }.items():
        (tmp_path / name).write_bytes(contents)
        with pytest.raises(aj.FormatError, match=f"{name}' is {words}"):
            load(tmp_path / name)
