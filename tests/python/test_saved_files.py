"""The format of saved programs, and files that are damaged or that break its rules."""

import re
from pathlib import Path

import numpy as np
import pytest

import adjoin as aj
from processes import ROOT
from saved_format import NO_TAGS, File, Graph, Node, decode, encode, single

FIXTURE = Path(__file__).parent / "saved" / "version1.adjoin"
MANUAL = ROOT / "docs" / "saved-programs.md"


def f32(*shape):
    return ("f32", list(shape))


def i32(*shape):
    return ("i32", list(shape))


def integers(**values):
    return {
        name: ("integers" if isinstance(value, list) else "integer", value)
        for name, value in values.items()
    }


def test_version_1_gives_its_known_outputs():
    known = np.load(FIXTURE.with_suffix(".npz"))
    outputs = aj.load_program(FIXTURE).run({"x": known["x"], "n": known["n"]})
    assert len(outputs) == len(known) - 2
    for at, output in enumerate(outputs):
        np.testing.assert_allclose(output, known[f"arr_{at}"], 1e-4, 1e-4, False, at, strict=True)


def test_the_manual_names_every_operation_and_attribute_of_version_1():
    nodes = [node for graph in decode(FIXTURE.read_bytes()).graphs for node in graph.nodes]
    names = {name for node in nodes for name in (node.op, *node.attributes)}
    assert len(names) > 150
    assert names - set(re.findall(r"`(\w+)`", MANUAL.read_text())) == set()


def test_a_file_that_another_writer_made():
    w = np.array([1.5, -2], np.float32)
    leaves = [("x", NO_TAGS, f32(2))], [("w", NO_TAGS, f32(2))]
    graph = Graph("scale", *leaves, [Node("multiply", [0, 1], {}, [f32(2)])], [2, 0])
    program = aj.load_program(encode(File([graph], 0, [(f32(2), w.tobytes())], {"w": 0})))
    np.testing.assert_array_equal(program.run([[2, 3]]), [[3, -6], [2, 3]])


def test_damage_is_noticed(rng):
    data = FIXTURE.read_bytes()
    for at in [*range(12, 32), *rng.integers(32, len(data), 50), len(data) - 1]:
        with pytest.raises(aj.FormatError):
            aj.load_program(data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :])
    for size in (8, 31, 32, len(data) - 1):
        with pytest.raises(aj.FormatError, match="truncated"):
            aj.load_program(data[:size])
    with pytest.raises(aj.FormatError, match="too long"):
        aj.load_program(data + b"\0")
    with pytest.raises(aj.UnsupportedError, match="version 2, and this release reads version 1"):
        aj.load_program(data[:8] + b"\2" + data[9:])
    for other in (b"", b"GGUF" * 20):
        with pytest.raises(aj.FormatError, match="not a saved program"):
            aj.load_program(other)
    with pytest.raises(aj.FileError):
        aj.load_program(FIXTURE.parent)


def edited(file, **members):
    vars(file).update(members)
    return file


def negation():
    return single("negative", [f32(2)], {}, [f32(2)])


def nested(depth, calls):
    """Each graph applies the one before it `calls` times."""
    file = negation()
    for body in range(depth - 1):
        attributes = {"body": ("graph", body), "is_repeat": ("integer", 0)}
        nodes = [Node("checkpoint", [at], attributes, [f32(2)]) for at in range(calls)]
        file.graphs.append(Graph("level", file.graphs[0].inputs, [], nodes, [calls]))
    return edited(file, main=depth - 1)


def with_body(op, attributes, count=1, name="body"):
    outer = single(op, [f32(2)] * count, attributes | {name: ("graph", 0)}, [f32(2)])
    return File(negation().graphs + outer.graphs, 1)


def loop(op="scan", **changes):
    usual = {"inputs": [1], "outputs": [1], "length": 3, "reversed": 0, "conditional": 0}
    return with_body(op, integers(**usual | changes))


def attention(op="attention", count=3, **changes):
    usual = {"before": 2, "after": 2, "has_bias": 0, "has_mask": 0, "has_offset": 0}
    attributes = integers(**usual | changes) | {"scale": ("real", 1.0)}
    return single(op, [f32(1, 1, 2, 2)] * count, attributes, [f32(1, 1, 2, 2)])


CUSTOM = {"arguments": 2, "id": 1, "batch_sizes": [], "batched": []}
TRIANGULAR = integers(is_lower=0, is_transposed=0, has_unit_diagonal=0)
MALFORMED = {
    "a graph below 1, got 1": edited(negation(), main=1),
    "a tensor below 0": edited(negation(), params={"w": 0}),
    "an earlier value below 1": File(
        [Graph("g", negation().graphs[0].inputs, [], [Node("negative", [1], {}, [])], [])], 0
    ),
    "an earlier graph below 0": single("checkpoint", [f32()], {"body": ("graph", 0)}, [f32()]),
    "no outputs": File([Graph("g", [], [], [], [])], 0),
    "a name for each of 1 outputs": edited(negation(), output_names=["a", "b"]),
    '"x0"': edited(negation(), tensors=[(f32(2), bytes(8))], params={"x0": 0}),
    "truncated": edited(negation(), tensors=[(f32(1 << 40), b"")]),
    "after its last tensor": edited(negation(), tensors=[(f32(1), bytes(8))]),
    "nobody": edited(negation(), options={"donate": ("texts", ["nobody"])}),
    "axis": edited(negation(), options=integers(**{"dynamic_axes.x0": [3]})),
    "must not be negative": single("negative", [f32(-1)], {}, [f32(-1)]),
    "at most 2^56": single("negative", [f32(1 << 40, 1 << 40)], {}, []),
    "over 64 axes": single("negative", [f32(*[1] * 65)], {}, []),
    "types that it declares": single("negative", [f32(2)], {}, [f32(3)]),
    "the operands of rfft(1)": single("rfft", [], {"scale": ("real", 1.0)}, []),
    "attribute axis:integer": single("softmax", [f32(2)], {"axis": ("real", 0.0)}, [f32(2)]),
    "axis to be from 0 to 0": single("softmax", [f32(2)], integers(axis=1), [f32(2)]),
    "positions within": single(
        "slice", [f32(2)], integers(starts=[1], steps=[1], shape=[2]), [f32(2)]
    ),
    "no complex dtype": single("convert", [i32(2)], {"dtype": ("dtype", "c64")}, [("c64", [2])]),
    "a quantised format": single("dequantize", [("u8", [4])], {"format": ("dtype", "f32")}, []),
    "nest more than 32 deep": nested(33, 1),
    "further nodes": nested(30, 2),
    "a role for each": loop(inputs=[257]),
    "carries come in pairs": loop(outputs=[2]),
    "length to be from 1": loop(length=-1),
    "operand 0 to be bool[]": loop("while_loop", conditional=1),
    "arguments to be from 1 to 1": with_body("custom_call", integers(**CUSTOM)),
    "tangents, and then captures": with_body("custom_tangents", {}, 3, "backward"),
    "has_bias to be from 0 to 1": attention(has_bias=-1, has_mask=1),
    "before to be from 0 to 2": attention(before=-5),
    "varying to list": attention("attention_tangent", 4, varying=[9]),
    "square": single("cholesky", [f32(2, 3)], {}, [f32(2, 3)]),
    "f32 or f64": single("lu", [("f16", [2, 2])], {}, []),
    "of one batch": single("solve_triangular", [f32(1, 2, 2), f32(5, 2, 2)], TRIANGULAR, []),
    "operand 2 to be f32[1, 3]": single(
        "csr_matmul", [i32(1, 3), i32(1, 3), f32(1, 2), f32(1, 2, 1)], {}, []
    ),
}


@pytest.mark.parametrize("message", MALFORMED)
def test_a_right_checksum_earns_no_trust(message):
    with pytest.raises(aj.FormatError, match=re.escape(message)):
        aj.load_program(encode(MALFORMED[message]))


@pytest.mark.parametrize(
    ("message", "file"),
    [
        ('operation, "frobnicate"', single("frobnicate", [f32()], {}, [f32()])),
        ('operation, "callback"', single("callback", [f32()], {}, [])),
        ('dtype, "f8"', single("negative", [("f8", [])], {}, [])),
        ('attribute of exp, "base"', single("exp", [f32()], integers(base=2), [f32()])),
        ('option, "hurry"', edited(negation(), options=integers(hurry=1))),
    ],
)
def test_what_a_later_release_may_know_is_named(message, file):
    with pytest.raises(aj.UnsupportedError, match=f"unknown {message}"):
        aj.load_program(encode(file))


def test_the_deepest_nesting_runs():
    np.testing.assert_array_equal(aj.load_program(encode(nested(32, 1))).run([[1, 2]]), [[-1, -2]])


PATTERN = [i32(1, 2), i32(1, 3)]
ON_PATTERNS = {
    "csr_matmul": ([f32(1, 2), f32(1, 2, 1)], {}, [f32(1, 2, 1)]),
    "csr_diagonal": ([f32(1, 2), f32(1, 2, 1)], {}, [f32(1, 2, 1)]),
    "csr_sample": ([f32(1, 2, 1), f32(1, 2, 1)], {}, [f32(1, 2)]),
    "csr_factorize": ([f32(1, 2)], {}, [("u64", [1, 2])]),
    "csr_transpose_pattern": ([], integers(columns=2), [*PATTERN, i32(1, 2)]),
}


@pytest.mark.parametrize("op", ON_PATTERNS)
def test_a_pattern_is_checked_though_the_file_asks_for_no_check(op):
    others, attributes, results = ON_PATTERNS[op]
    program = aj.load_program(encode(single(op, PATTERN + others, attributes, results)))
    values = [np.ones(shape, np.float32) for _, shape in others]
    assert program.run([[[0, 1]], [[0, 1, 2]], *values])[0].shape == tuple(results[0][1])
    for pattern in ([[0, 1 << 30]], [[0, 1, 2]]), ([[0, 1]], [[0, 1 << 30, 2]]):
        with pytest.raises(aj.IndexError, match="CSR"):
            program.run([*pattern, *values])


def test_other_trusted_indices_are_clamped():
    lists = [i32(1, 3), i32(1, 3), i32(1, 2), i32(1, 3), i32(1, 1)]
    reals = [f32(1, 1), f32(1, 2), f32(1, 1, 1)]
    program = aj.load_program(encode(single("incomplete_solve", lists + reals, {}, reals[-1:])))
    for far in (1 << 30, -1 << 30):
        indices = [np.full(shape, far, np.int32) for _, shape in lists]
        assert program.run([*indices, [[1]], [[2, 3]], [[[5]]]])[0] == 30

    file = attention(count=4, has_offset=1, before=4, after=0)
    file.graphs[0].inputs[3] = ("offset", NO_TAGS, i32(1, 1, 1, 1))
    q, v = np.zeros((1, 1, 2, 2), np.float32), np.array([[[[1, 2], [3, 4]]]], np.float32)
    (result,) = aj.load_program(encode(file)).run([q, q, v, [[[[1 << 30]]]]])
    np.testing.assert_array_equal(result, [[[[2, 3], [2, 3]]]])
