"""Runs the manual's blocks in the current folder, and holds them to what their comments say."""

import ast
import contextlib
import io
import os
import re
import sys
from pathlib import Path

import pytest

import adjoin as aj
from processes import BUILD, COMMAND, ROOT, execute

LIBRARIES = BUILD / "src"
INCLUDE = f"-I{ROOT / 'include'}"
LINK = [f"-L{LIBRARIES}", "-ladjoin", f"-Wl,-rpath,{LIBRARIES}"]

PRINTED = re.compile(r"(?:\bprintf?\(.*  (?:#|//)|  # prints) (.+)")
RAISED = re.compile(r"  # raises (\w+)(?:: (.+))?")
THROWN = re.compile(r"(?m)^(.+;)  // throws (\w+).*")
INCLUDED = re.compile(r"(?m)^#include .*")

CPP_START = """
#include <adjoin/adjoin.hpp>
#include <cstdio>
#include <cstdlib>
#include <string>

#define THROWS(Expected, ...) try { __VA_ARGS__ std::abort(); } catch (const adjoin::Expected&) {}
using namespace adjoin;
"""


def is_run(block):
    return block.mark in (None, "needs")


def code_of(block):
    """With the CPU in place of a device that the block needs and this machine lacks."""
    if block.mark != "needs" or block.argument in {device.kind for device in aj.devices()}:
        return block.code
    return re.sub(rf"\b{block.argument}\b", "cpu", block.code)


def says(shown, actual):
    """Runs of spaces are alike, and `...` stands for anything."""
    parts = " ".join(shown.split()).split("...")
    return re.fullmatch(".*".join(map(re.escape, parts)), " ".join(actual.split()))


def check_printed(blocks, output):
    """The comment after each call that prints must be a line of the output, in order."""
    lines = iter(output.splitlines())
    for block in blocks:
        for shown in PRINTED.findall(block.code):
            assert any(says(shown, line) for line in lines), f"{block}: no {shown!r} in\n{output}"


def run_python(block, namespace):
    # Blank lines give tracebacks the page's own line numbers.
    source = "\n" * (block.line - 1) + code_of(block)
    lines = source.split("\n")
    with contextlib.redirect_stdout(io.StringIO()) as output:
        for statement in ast.parse(source, block.page).body:
            code = compile(ast.Module([statement], []), block.page, "exec")
            if expected := RAISED.search(lines[statement.end_lineno - 1]):
                with pytest.raises(getattr(aj, expected[1])) as raised:
                    exec(code, namespace)
                assert says(expected[2] or "...", str(raised.value)), f"{block}: {raised.value}"
            else:
                exec(code, namespace)
    check_printed([block], output.getvalue())


def run_c(block):
    Path("block.c").write_text(code_of(block), encoding="utf-8")
    execute("cc", "-std=c99", "-Wall", "-Werror", INCLUDE, "block.c", *LINK, "-o", "block")
    check_printed([block], execute("./block").stdout)


def run_shell(block):
    """The command, Python and pkg-config all find this build."""
    package = f"Name: adjoin\nDescription:\nVersion:\nCflags: {INCLUDE}\nLibs: {' '.join(LINK)}\n"
    Path("adjoin.pc").write_text(f"libdir={LIBRARIES}\n{package}", encoding="utf-8")
    folders = [COMMAND.parent, Path(sys.executable).parent, *os.get_exec_path()]
    path = os.pathsep.join(map(str, folders))
    command = ["bash", "-euo", "pipefail", "-c", code_of(block)]
    check_printed([block], execute(*command, PATH=path, PKG_CONFIG_PATH=".").stdout)


def run_page(blocks):
    """All but its C++, which `build_cpp` takes."""
    for block in blocks:
        if block.mark == "file":
            Path(block.argument).write_text(block.code, encoding="utf-8")
    namespace = {"__name__": "__main__"}
    exec("import numpy as np\nimport adjoin as aj", namespace)
    for block in filter(is_run, blocks):
        if block.language == "python":
            run_python(block, namespace)
        elif block.language == "c":
            run_c(block)
        elif block.language == "sh":
            run_shell(block)


def build_cpp(pages, program):
    """One translation unit, since the headers take most of the time. `pages` has the C++ blocks of
    each page, and `program N` runs those of page N.

    A block with a `main` gets a namespace, ahead of the headers that the others take for granted.
    The others are statements, each block in a scope within that of the block before.
    """
    whole, includes, functions = [], [], []
    for number, blocks in enumerate(pages):
        statements = []
        for block in blocks:
            code = THROWN.sub(r"THROWS(\2, \1)", INCLUDED.sub("", code_of(block)))
            code = f'#line {block.line} "{block.page}"\n{code}'
            if "int main(" in code:
                space = f"page_{number}_line_{block.line}"
                # Only the real `main` may end without returning.
                code = re.sub(r"\}\s*\Z", "return 0; }", code)
                whole += [*INCLUDED.findall(block.code), f"namespace {space} {{", code, "}"]
                code = f"if ({space}::main() != 0) return 1;"
            else:
                includes += INCLUDED.findall(block.code)
            statements.append(f"{{\n{code}" if is_run(block) else f"{{ if (false) {{\n{code}\n}}")
        functions += [f"if (page == {number})", *statements, "}" * len(blocks)]
    start = "int main(int, char** words) { const int page = std::atoi(words[1]);"
    source = program.with_suffix(".cpp")
    text = "\n".join([*whole, *includes, CPP_START, start, *functions, "}"])
    source.write_text(text, encoding="utf-8")
    execute("c++", "-std=c++20", "-O0", INCLUDE, source, *LINK, "-o", program)
