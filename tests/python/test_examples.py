"""The examples, run as a user runs them."""

import re

import numpy as np
import pytest

from processes import built_example, python_example


def last_number(text):
    return float(text.split()[-1])


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("digits")
    python_example("save_digits.py", folder)
    return folder


def test_the_cpp_classifier_learns_digits(digits, device):
    result = built_example("train_digits", digits, device)
    assert "#] 1000/1000" in result.stderr
    assert last_number(result.stdout) > 0.95


def test_the_python_classifier_learns_digits(digits, device):
    result = python_example("train_digits.py", digits, "--device", device)
    assert "500/500" in result.stderr
    assert last_number(result.stdout) > 0.95


def test_newton_cg_finds_the_minimum(device, has_f64):
    if not has_f64:
        assert "needs f64" in python_example("newton_cg.py", "--device", device, status=1).stderr
        return
    assert last_number(python_example("newton_cg.py", "--device", device).stdout) < 1e-7


def test_the_fine_tuned_encoder_labels_unseen_sentences(model_path, device):
    output = python_example("fine_tune.py", "--model", model_path, "--device", device).stdout
    first, last = map(float, re.search(r"loss: (\S+) at first, (\S+) at", output).groups())
    assert last < first / 10
    assert output.splitlines()[-2:] == [
        "complaint: The service was awful.",
        "praise: What a wonderful book!",
    ]


def test_the_cpp_example_finds_the_least_squares_line(device, has_f64):
    if not has_f64:
        assert "needs f64" in built_example("fit_line", device, status=1).stderr
        return
    output = built_example("fit_line", device).stdout
    found = re.search(r"y = (\S+) x \+ (\S+)", output).groups()
    expected = np.polyfit([0, 1, 2, 3, 4], [1.1, 2.9, 5.2, 6.8, 9.1], 1)
    np.testing.assert_allclose(np.float64(found), expected, atol=1e-5)


def test_the_custom_operation_has_the_derivatives_of_its_matrix(device, has_f64):
    if not has_f64:
        assert "needs f64" in built_example("custom_op", device, status=1).stderr
        return
    output = built_example("custom_op", device).stdout
    matrix = np.tril(0.5 ** np.subtract.outer(np.arange(4), np.arange(4)))
    x = np.array([[1, 2, 3, 4], [0, -1, 0, 2]])
    hessian = 2 * matrix.T @ matrix
    expected = np.sum((x @ matrix.T) ** 2, 1), x @ hessian, [hessian @ [1, 0, 0, -1]] * 2
    for line, values in zip(output.splitlines()[:3], expected, strict=True):
        np.testing.assert_allclose(np.float64(line.split()[1:]), np.ravel(values), rtol=1e-5)
    assert ("[cpu custom kernel] decaying_sum" in output) == (device == "cpu")


def test_the_demo_differentiates_and_ranks():
    sentences = ["Interest rates rose again.", "A kitten naps on the sofa.", "It may snow."]
    output = python_example("demo.py", "--query", "The cat is asleep.", *sentences).stdout
    derivatives = re.findall(r"= (\[.*?\]) +by hand.*= (\[.*?\])", output)
    assert len(derivatives) == 2
    assert all(computed == by_hand for computed, by_hand in derivatives)
    assert output.splitlines()[-len(sentences)].endswith(sentences[1])
