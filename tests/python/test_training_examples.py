"""The examples that train, run as a user runs them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import adjoin as aj

EXAMPLES = Path(__file__).parents[2] / "examples"
# The package is imported from <build>/python/adjoin.
BUILD = Path(aj.__file__).parents[2]


def execute(*words):
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result


def script(name, *words):
    return execute(sys.executable, EXAMPLES / name, *words)


def last_number(text):
    return float(text.split()[-1])


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("digits")
    script("save_digits.py", folder)
    return folder


def test_the_cpp_classifier_learns_digits(digits, device):
    result = execute(BUILD / "examples" / "train_digits", digits, device)
    assert "#] 1000/1000" in result.stderr
    assert last_number(result.stdout) > 0.95


def test_the_python_classifier_learns_digits(digits, device):
    result = script("train_digits.py", digits, "--device", device)
    assert "500/500" in result.stderr
    assert last_number(result.stdout) > 0.95


def test_newton_cg_finds_the_minimum(device, has_f64):
    if not has_f64:
        with pytest.raises(AssertionError, match="needs f64"):
            script("newton_cg.py", "--device", device)
        return
    assert last_number(script("newton_cg.py", "--device", device).stdout) < 1e-7


def test_the_fine_tuned_encoder_labels_unseen_sentences(model_path, device):
    output = script("fine_tune.py", "--model", model_path, "--device", device).stdout
    first, last = map(float, re.search(r"loss: (\S+) at first, (\S+) at", output).groups())
    assert last < first / 10
    assert output.splitlines()[-2:] == [
        "complaint: The service was awful.",
        "praise: What a wonderful book!",
    ]
