"""The README and docs/: their blocks run, and what they name exists."""

import ast
import functools
import re

import pytest

import adjoin as aj
from manual.files import write_files
from manual.pages import LANGUAGES, MARKS, PAGES, ROOT, anchors_of, blocks_of, links_of, prose_of
from manual.running import build_cpp, check_printed, is_run, run_page
from processes import execute
from scripts import write_op_table

BLOCKS = [block for page in PAGES for block in blocks_of(page)]

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def each_block_marked(*marks):
    return pytest.mark.parametrize("block", [b for b in BLOCKS if b.mark in marks], ids=str)


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    write_files(folder)
    return [*folder.iterdir(), ROOT / "examples"]


@pytest.fixture
def enter_new_folder(files, tmp_path_factory, monkeypatch):
    def enter():
        folder = tmp_path_factory.mktemp("page")
        for file in files:
            (folder / file.name).symlink_to(file)
        monkeypatch.chdir(folder)

    return enter


# Blocks


@each_page
def test_python_c_and_shell_blocks(page, enter_new_folder):
    enter_new_folder()
    run_page(blocks_of(page))


def test_cpp_blocks(enter_new_folder, tmp_path):
    def is_built(block):
        return block.language == "cpp" and block.mark not in ("file", "excerpt of")

    pages = [blocks for page in PAGES if (blocks := list(filter(is_built, blocks_of(page))))]
    build_cpp(pages, tmp_path / "blocks")
    for number, blocks in enumerate(pages):
        print(blocks[0].page)
        enter_new_folder()
        check_printed(filter(is_run, blocks), execute(tmp_path / "blocks", number).stdout)


def test_no_block_escapes():
    for block in BLOCKS:
        assert block.mark in {None, *MARKS}, block
        assert block.language in {"text", *LANGUAGES} or not is_run(block), block


@each_block_marked("file")
def test_a_block_that_is_a_file_is_used(block):
    commands = [each for each in blocks_of(block.page) if each.language == "sh" and is_run(each)]
    assert any(block.argument in each.code for each in commands)


@each_block_marked("excerpt of")
def test_an_excerpt_is_in_its_source(block):
    source = " ".join((ROOT / block.argument).read_text(encoding="utf-8").split())
    for line in block.code.splitlines():
        assert " ".join(line.partition("  // ")[0].split()) in source


@each_block_marked("tested by")
def test_the_test_of_a_block_exists(block):
    for reference in block.argument.split(", "):
        file, _, name = reference.partition("::")
        assert f"def {name}(" in (ROOT / file).read_text(encoding="utf-8")


@each_block_marked("tested by", "not run")
def test_a_block_that_is_not_run_here_parses(block):
    if block.language == "python":
        ast.parse(block.code)
    elif block.language == "sh":
        execute("bash", "-n", "-c", block.code)


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "print(1 + 1)  # 3"),
        ("python", "print(1)  # 2\nprint(2)  # 1"),
        ("python", "aj.zeros(2)  # raises ShapeError"),
        ("python", "aj.zeros(2) + aj.zeros(3)  # raises ShapeError: another message"),
        ("sh", "false\ntrue"),
        ("sh", "echo 1  # prints 2"),
        ("c", "int main(void) { return 1; }"),
    ],
)
def test_a_wrong_block_fails(language, code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = tmp_path / "page.md"
    page.write_text(f"```{language}\n{code}\n```\n")
    with pytest.raises((AssertionError, pytest.fail.Exception)):
        run_page(blocks_of(page))


# Names


@each_page
def test_links_resolve(page):
    for link in links_of(page):
        if "://" not in link:
            file, _, anchor = link.partition("#")
            target = page.parent / file if file else page
            assert target.exists(), link
            assert not anchor or anchor in anchors_of(target), link


@each_page
def test_names_exist(page):
    prose = prose_of(page)
    for name in re.findall(r"`aj\.([\w.]*\w)", prose):
        functools.reduce(getattr, name.split("."), aj)
    folders = "bench|cli|cmake|examples|include|python|scripts|src|tests"
    for path in re.findall(rf"[` ]((?:{folders})/[\w./*]*[\w*])", prose):
        assert any(ROOT.glob(path)), path
    makefile = (ROOT / "Makefile").read_text(encoding="utf-8")
    for target in re.findall(r"(?m)(?:`|^)make ([a-z-]+)(?=`|$| [ A-Z])", page.read_text("utf-8")):
        assert f"\n{target}:" in makefile, target


def test_the_index_has_every_page():
    index = ROOT / "docs" / "README.md"
    listed = {index.parent / link.partition("#")[0] for link in links_of(index)}
    assert set(PAGES) - listed == {ROOT / "README.md", index}


def test_the_op_table_is_current():
    written = write_op_table.PAGE.read_text(encoding="utf-8")
    assert written == write_op_table.page(), "run scripts/write_op_table.py"
