"""A second reader and writer of saved programs, which follows docs/saved-programs.md and shares
nothing with the library's. It checks the page, and makes files that the library never would."""

import io
import math
import struct
import zlib
from dataclasses import dataclass, field

MAGIC = b"\x89ADJOIN\n"
HEADER = struct.Struct("<8sIIQQ")
NO_TAGS = ("", "", "general", 0)
BYTES = {"bool": 1, "c64": 8, "c128": 16, "bf16": 2}
BYTES |= {f"{kind}{bits}": bits // 8 for kind in "iuf" for bits in (8, 16, 32, 64)}
BLOCKS = {"q8_0": (32, 34), "q4_0": (32, 18), "q4_1": (32, 20), "q5_0": (32, 22), "q5_1": (32, 24)}
BLOCKS |= {"q2_k": (256, 84), "q3_k": (256, 110), "q4_k": (256, 144), "q5_k": (256, 176)}
BLOCKS |= {"q6_k": (256, 210)}


@dataclass
class Node:
    op: str
    operands: list
    #: By name, each a pair of a kind and a value.
    attributes: dict
    #: Types, each a pair of a dtype and a shape.
    results: list
    tags: tuple = NO_TAGS


@dataclass
class Graph:
    name: str
    #: Each has a name, tags and a type.
    inputs: list
    params: list
    nodes: list
    outputs: list


@dataclass
class File:
    graphs: list
    main: int
    #: Each is a pair of a type and bytes.
    tensors: list = field(default_factory=list)
    params: dict = field(default_factory=dict)
    output_names: list = field(default_factory=list)
    options: dict = field(default_factory=dict)


def size_of(dtype, shape):
    elements, size = BLOCKS.get(dtype) or (1, BYTES[dtype])
    return math.prod(shape) // elements * size


def decode(data):
    magic, version, checksum, size, length = HEADER.unpack_from(data)
    assert (magic, version, checksum, size) == (MAGIC, 1, zlib.crc32(data[16:]), len(data))
    stream = io.BytesIO(data[HEADER.size : HEADER.size + length])

    def natural():
        byte = stream.read(1)[0]
        return byte if byte < 128 else byte - 128 + 128 * natural()

    def integer():
        folded = natural()
        return ~(folded // 2) if folded % 2 else folded // 2

    def many(read):
        return [read() for _ in range(natural())]

    def text():
        return strings[natural()]

    def fields():
        readers = {"integer": integer, "integers": lambda: many(integer), "text": text}
        readers |= {"dtype": text, "tensor": natural, "graph": natural, "texts": lambda: many(text)}
        readers["real"] = lambda: struct.unpack("<d", stream.read(8))[0]
        return dict(many(lambda: (text(), (kind := text(), readers[kind]()))))

    def leaf():
        return text(), tags[natural()], types[natural()]

    def node():
        op, own = text(), tags[natural()]
        return Node(op, many(natural), fields(), many(lambda: types[natural()]), own)

    strings = many(lambda: stream.read(natural()).decode())
    types = many(lambda: (text(), many(integer)))
    tensors, end = [], HEADER.size + length
    for kind in many(lambda: types[natural()]):
        start = -(-end // 64) * 64
        end = start + size_of(*kind)
        tensors.append((kind, data[start:end]))
    tags = many(lambda: (text(), text(), text(), natural()))
    graphs = many(lambda: Graph(text(), many(leaf), many(leaf), many(node), many(natural)))
    main, params = natural(), dict(many(lambda: (text(), natural())))
    file = File(graphs, main, tensors, params, many(text), fields())
    assert (stream.read(), end) == (b"", len(data))
    return file


def encode(file):
    strings, types, tags = {}, {}, {}

    def natural(number):
        return (
            bytes([number]) if number < 128 else bytes([number % 128 + 128]) + natural(number >> 7)
        )

    def integer(number):
        return natural(~(2 * number) if number < 0 else 2 * number)

    def many(write, items):
        return natural(len(items)) + b"".join(map(write, items))

    def add(table, item):
        return natural(table.setdefault(item, len(table)))

    def text(string):
        return add(strings, natural(len(string.encode())) + string.encode())

    def type_of(kind):
        return add(types, text(kind[0]) + many(integer, kind[1]))

    def tags_of(own):
        return add(tags, b"".join(map(text, own[:3])) + natural(own[3]))

    def one_field(item):
        name, (kind, value) = item
        writers = {"integer": integer, "integers": lambda items: many(integer, items), "text": text}
        writers |= {"dtype": text, "texts": lambda items: many(text, items)}
        writers["real"] = struct.Struct("<d").pack
        return text(name) + text(kind) + writers.get(kind, natural)(value)

    def leaf(each):
        return text(each[0]) + tags_of(each[1]) + type_of(each[2])

    def node(each):
        start = text(each.op) + tags_of(each.tags) + many(natural, each.operands)
        return (
            start + many(one_field, sorted(each.attributes.items())) + many(type_of, each.results)
        )

    def graph(each):
        start = text(each.name) + many(leaf, each.inputs) + many(leaf, each.params)
        return start + many(node, each.nodes) + many(natural, each.outputs)

    rest = many(graph, file.graphs) + natural(file.main)
    rest += many(lambda item: text(item[0]) + natural(item[1]), file.params.items())
    rest += many(text, file.output_names) + many(one_field, file.options.items())
    tensors = many(type_of, [kind for kind, _ in file.tensors])
    body = many(bytes, strings) + many(bytes, types) + tensors + many(bytes, tags) + rest
    length = len(body)
    for _, contents in file.tensors:
        body += bytes(-(HEADER.size + len(body)) % 64) + contents
    summed = struct.pack("<QQ", HEADER.size + len(body), length) + body
    return MAGIC + struct.pack("<II", 1, zlib.crc32(summed)) + summed


def single(op, operands, attributes, results):
    """A file whose graph applies one operation to inputs of these types."""
    inputs = [(f"x{at}", NO_TAGS, kind) for at, kind in enumerate(operands)]
    node = Node(op, list(range(len(inputs))), attributes, results)
    outputs = [len(inputs) + at for at in range(len(results))]
    return File([Graph("single", inputs, [], [node], outputs)], 0)
