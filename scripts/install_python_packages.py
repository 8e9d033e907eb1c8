"""Installs what pyproject.toml requires into the running venv, with the named extras.

`pip install .[extra]` would do the same, but would also compile the library a second time.
"""

import argparse
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def main() -> None:
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    extras = settings["project"]["optional-dependencies"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("extras", nargs="*", help=", ".join(extras))
    chosen = parser.parse_args().extras
    if unknown := [name for name in chosen if name not in extras]:
        parser.error(f"unknown extras: {', '.join(unknown)}")
    if sys.prefix == sys.base_prefix:
        parser.error("run this with the Python of a venv")

    wanted = {*settings["build-system"]["requires"], *settings["project"]["dependencies"]}
    for name in chosen:
        wanted.update(extras[name])

    # The record spares every later build the seconds that pip takes to find nothing to do.
    record = Path(sys.prefix) / "installed-requirements.txt"
    installed = set(record.read_text(encoding="utf-8").splitlines()) if record.exists() else set()
    if wanted <= installed:
        return
    print("Installing", ", ".join(sorted(wanted - installed)), flush=True)
    command = [sys.executable, "-m", "pip", "install", "--quiet", *sorted(wanted)]
    if subprocess.run(command, check=False).returncode != 0:
        sys.exit("pip could not install them")
    record.write_text("\n".join(sorted(installed | wanted)) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
