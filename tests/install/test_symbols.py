"""What the library and the Python module export, which any other library in a process can see."""

import re

from tests.install.support import BUILD, run


def exported(path):
    listing = run("nm", "--dynamic", "--defined-only", "--demangle", "--just-symbols", path).stdout
    return listing.splitlines()


def without_template_arguments(name):
    count = 1
    while count:
        name, count = re.subn(r"<[^<>]*>", "", name)
    return name


def is_own(name):
    """Whether the name itself, and not just its return type or an argument, is Adjoin's."""
    declared = without_template_arguments(name).partition("(")[0].partition("operator")[0]
    return declared.split()[-1].startswith(("adjoin::", "adjoin_"))


def test_the_library_exports_only_its_own_names():
    names = exported(BUILD / "src/libadjoin.so")
    assert "typeinfo for adjoin::Error" in names
    assert [name for name in names if not is_own(name)] == []


def test_the_python_module_exports_only_its_entry():
    (module,) = BUILD.glob("python/adjoin/_core.*.so")
    assert exported(module) == ["PyInit__core"]
