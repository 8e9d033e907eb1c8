"""The `adjoin` command of an installed wheel, which holds the executable within the package."""

import os
import sys


def main() -> None:
    executable = os.path.join(os.path.dirname(__file__), "bin", "adjoin")
    os.execv(executable, ["adjoin", *sys.argv[1:]])
