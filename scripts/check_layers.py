"""Checks that the folders of src/ depend on each other in one direction only, and that the code
outside src/ uses only the public headers."""

import argparse
import graphlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# The folders that each folder of src/ may use. It may also use all that those may use.
MAY_USE: dict[str, tuple[str, ...]] = {
    "base": (),
    "exec": ("base",),
    "kernel": ("base",),
    "ir": ("base",),
    "ops": ("ir",),
    "transforms": ("ops",),
    "nn": ("transforms", "random"),
    "optim": ("ops",),
    "random": ("ops",),
    "signal": ("ops",),
    "compiler": ("nn", "signal", "kernel", "exec"),
    "extension": ("compiler",),
    "sparse": ("extension",),
    "backends/cpu": ("compiler",),
    "backends/gpu": ("compiler",),
    "backends/cuda": ("backends/gpu",),
    "backends/vulkan": ("backends/gpu",),
    "backends/webgpu": ("backends/gpu",),
    "linalg": ("extension", "backends/cuda"),
    "session": ("backends/cpu", "backends/cuda", "backends/vulkan", "backends/webgpu"),
    "ahead_of_time": ("session",),
    "quantization": ("session",),
    "distributed": ("extension", "session"),
    "formats": ("linalg", "sparse", "quantization", "extension", "optim", "distributed"),
    "generation": ("formats",),
    # No folder, but the header that includes all the others.
    "everything": ("ahead_of_time", "generation"),
    "c_interface": ("everything",),
}

# These use no other folder but through its public headers, as a user's own library would.
ON_PUBLIC_HEADERS = (
    "c_interface",
    "generation",
)

# The folder that implements each public header. To include the header is to use that folder.
PUBLIC_HEADERS = {
    "array": "base",
    "cancel": "base",
    "device": "base",
    "dtype": "base",
    "error": "base",
    "export": "base",
    "scalar": "base",
    "shape": "base",
    "version": "base",
    "graph": "ir",
    "ops": "ops",
    "arrays": "ops",
    "elementwise": "ops",
    "quantize": "ops",
    "transforms": "transforms",
    "control": "transforms",
    "functions": "transforms",
    "precision": "transforms",
    "loss_scale": "optim",
    "nn": "nn",
    "convolution": "nn",
    "mamba": "nn",
    "selective_scan": "nn",
    "optim": "optim",
    "random": "random",
    "fft": "signal",
    "compile_options": "compiler",
    "routing": "compiler",
    "session": "session",
    "jit": "session",
    "profile": "session",
    "ahead_of_time": "ahead_of_time",
    "quantize_graph": "quantization",
    "debug": "extension",
    "extension": "extension",
    "sparse": "sparse",
    "solvers": "sparse",
    "matrix_market": "formats",
    "linalg": "linalg",
    "distributed": "distributed",
    "gguf": "formats",
    "metadata": "formats",
    "npy": "formats",
    "onnx": "formats",
    "weights": "formats",
    "saved_program": "formats",
    "generation": "generation",
    "adjoin": "everything",
}

# The C++ tests are not listed, since they also test what is hidden.
PUBLIC_ONLY = ("include", "cli", "examples", "python", "bench")

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def usable_layers() -> dict[str, set[str]]:
    """Raises graphlib.CycleError if the table itself has a cycle."""
    usable: dict[str, set[str]] = {}
    for layer in graphlib.TopologicalSorter(MAY_USE).static_order():
        usable[layer] = {layer}.union(*(usable[lower] for lower in MAY_USE[layer]))
    return usable


def layer_of(path: Path) -> str | None:
    if path.is_relative_to("include/adjoin"):
        return PUBLIC_HEADERS.get(path.stem)
    return next((layer for layer in MAY_USE if path.is_relative_to(f"src/{layer}")), None)


def project_includes(root: Path, path: Path) -> Iterator[tuple[int, Path]]:
    """The line and the path from `root` of each of the project's files that `path` includes."""
    lines = (root / path).read_text(encoding="utf-8").splitlines()
    for number, line in enumerate(lines, start=1):
        if match := INCLUDE.match(line):
            for folder in (path.parent, Path("include"), Path("src")):
                target = Path(os.path.normpath(folder / match[1]))
                if (root / target).is_file():
                    yield number, target
                    break


def is_private_to_another(header: Path, layer: str) -> bool:
    return header.parts[0] != "include" and layer_of(header) != layer


def violations(root: Path) -> Iterator[str]:
    usable = usable_layers()
    for top in ("src", *PUBLIC_ONLY):
        for found in sorted([*(root / top).rglob("*.[ch]pp"), *(root / top).rglob("*.[ch]")]):
            path = found.relative_to(root)
            layer = layer_of(path)
            if layer is None and top in ("src", "include"):
                yield f"{path}: belongs to no layer; add it to {Path(__file__).name}"
                continue
            for line, target in project_includes(root, path):
                if top in PUBLIC_ONLY and target.parts[0] not in ("include", top):
                    yield f"{path}:{line}: {top} may use only public headers, not {target}"
                elif layer in ON_PUBLIC_HEADERS and is_private_to_another(target, layer):
                    yield f"{path}:{line}: {layer} may use only public headers, not {target}"
                elif layer is not None and layer_of(target) not in usable[layer]:
                    yield f"{path}:{line}: {layer} may not use {target}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", nargs="?", type=Path, default=Path(__file__).parent.parent)
    if found := list(violations(parser.parse_args().root)):
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
