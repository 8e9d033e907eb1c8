"""Files of weights, as the formats' own packages write them."""

import io

import gguf
import numpy as np


def write_gguf(path, tensors, prepare=None, **options):
    writer = gguf.GGUFWriter(path, "test", **options)
    if prepare:
        prepare(writer)
    for name, array in tensors.items():
        writer.add_tensor(name, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def archived(save, **arrays):
    file = io.BytesIO()
    save(file, **arrays)
    return file.getvalue()


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(np.asarray(actual[name]), array, strict=True)
