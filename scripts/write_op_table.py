"""Writes docs/op-table.md, from the Python package's functions and the public C++ headers."""

import inspect
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import adjoin as aj

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "op-table.md"

INTRODUCTION = """\
# Table of operations

`scripts/write_op_table.py` writes this page from the library, so change a function's docstring
and not its row. `help(function)` has the whole description. The last column is the header in
`<adjoin/...>` that declares the C++ function, whose options are usually a struct.
[Operations](operations.md) has the rules that all of them follow.
"""

# The private modules whose functions make up each section of the top level.
TOP_LEVEL = {
    "Making and arranging arrays": ("_creation", "_arrangement", "_manipulation"),
    "Elementwise": ("_elementwise", "_functions", "_complex"),
    "Reductions and products": ("_reductions", "_statistics"),
    "Indexing and sorting": ("_indexing", "_sorting"),
    "Loops and branches": ("_control",),
    "Quantisation": ("_quantized", "_quantizers"),
    "Dtypes": ("_dtype_functions",),
}
NAMESPACES = {
    "Layers": "nn",
    "Linear algebra": "linalg",
    "Fourier transforms": "fft",
    "Sparse matrices and solvers": "sparse",
    "Random numbers": "random",
    "Optimisers": "optim",
    "Collectives": "distributed",
}
CPP_NAMES = {
    "calibrate": "Calibrator",
    "loss_scaled": "LossScaled",
    "quantize_model": "Quantizer",
    "std": "stddev",
}
LITERALS = (type(None), bool, int, float, str, tuple)

# A namespace within `adjoin`, which may be empty, and a function's name.
Name = tuple[str, str]


def declarations() -> Iterator[tuple[Name, str, str]]:
    """Each class and free function of the public headers, with its type and its header."""
    pattern = (
        r"(?m)^namespace (?:adjoin(?:::)?)?(\w*) \{|^(\})  // namespace"
        r"|^(?:ADJOIN_API|inline|class) ([^;({]+?)\s(\w+)(?:\(| [:{])"
    )
    for header in sorted((ROOT / "include" / "adjoin").glob("*.hpp")):
        namespaces: list[str] = []
        for opened, closed, result, name in re.findall(pattern, header.read_text("utf-8")):
            if name:
                yield (namespaces[-1], name), result, header.name
            elif closed:
                namespaces.pop()
            else:
                namespaces.append(opened)


def functions_of(namespace: str) -> dict[Name, Callable[..., Any]]:
    module = getattr(aj, namespace) if namespace else aj
    public = {(namespace, name): getattr(module, name) for name in sorted(module.__all__)}
    return {name: each for name, each in public.items() if inspect.isfunction(each)}


def sections() -> Iterator[tuple[str, dict[Name, Callable[..., Any]]]]:
    top = functions_of("")
    for title, modules in TOP_LEVEL.items():
        names = [name for name, each in top.items() if each.__module__.split(".")[1] in modules]
        yield title, {name: top.pop(name) for name in names}
    yield "Transforms, models and the rest", top
    for title, namespace in NAMESPACES.items():
        yield f"{title}: `aj.{namespace}`", functions_of(namespace)


def parameters(function: Callable[..., Any]) -> str:
    """Without types, and with `...` for a default that is no literal."""

    def plain(parameter: inspect.Parameter) -> inspect.Parameter:
        default = parameter.default
        is_kept = default is parameter.empty or type(default) in LITERALS
        return parameter.replace(annotation=parameter.empty, default=default if is_kept else ...)

    each = inspect.signature(function).parameters.values()
    return str(inspect.Signature(list(map(plain, each)))).replace("Ellipsis", "...")


def summary(function: Callable[..., Any]) -> str:
    """The docstring's first paragraph, as the text of a table's cell."""
    paragraph = " ".join((function.__doc__ or "").split("\n\n")[0].split())
    escaped = re.sub(r"(`[^`]*`)|([*<])", lambda found: found[1] or "\\" + found[2], paragraph)
    return escaped.replace("|", "\\|")


def page() -> str:
    declared = list(declarations())
    headers = {name: header for name, _, header in reversed(declared)}
    lines = [INTRODUCTION]
    for title, functions in sections():
        lines += [f"## {title}\n", "| Python | Gives | C++ |", "|---|---|---|"]
        for (namespace, name), function in functions.items():
            cpp_name = CPP_NAMES.get(name, name)
            # `linalg` repeats a few functions of the top level.
            is_repeated = getattr(aj, name, None) is function
            header = headers.get(("" if is_repeated else namespace, cpp_name))
            cpp = f"`{header}`" if header else "none"
            if cpp_name != name:
                cpp += f", as `{cpp_name}`"
            lines.append(f"| `{name}{parameters(function)}` | {summary(function)} | {cpp} |")
        lines.append("")

    lines += ["## Only in C++\n", "Python has indexing, `at` or a method for most of these.\n"]
    lines += ["| Function | Header |", "|---|---|"]
    for namespace, name in sorted({name for name, result, _ in declared if result == "Value"}):
        module = getattr(aj, namespace, aj)
        if not hasattr(module, name) and name not in CPP_NAMES.values():
            qualified = f"{namespace}::{name}" if namespace else name
            lines.append(f"| `{qualified}` | `{headers[namespace, name]}` |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
