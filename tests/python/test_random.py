"""Random numbers: known answers for the bits, and SciPy's tests for the distributions."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import adjoin as aj
from adjoin import random

COUNT = 100_003
#: The keys are fixed, so a test that passes once always does.
LEAST_P = 1e-3


def draw(device, function, *args, seed=7, **kwargs):
    jitted = aj.jit(lambda key: function(key, *args, **kwargs), device=device)
    return np.asarray(jitted(random.key(seed)))


@pytest.mark.parametrize(
    ("key", "counter", "expected"),
    [
        (0, 0, 0x6B200159_99BA4EFE),
        (2**64 - 1, 2**64 - 1, 0x1CB996FC_BB002BE7),
        (0x13198A2E_03707344, 0x243F6A88_85A308D3, 0xC4923A9C_483DF7A0),
    ],
)
def test_threefry_gives_the_known_answers_of_random123(key, counter, expected, device):
    cipher = aj.jit(lambda key, counter: random.fold_in(random.key(key), counter), device=device)
    words = cipher(np.array(key, np.uint64), np.array(counter, np.uint64))
    assert_array_equal(words, divmod(expected, 2**32))


def test_bits_and_keys_are_ciphers_of_positions(device):
    keys = draw(device, random.split, 38)
    assert_array_equal(keys[37], random.fold_in(random.key(7), 37))
    assert_array_equal(draw(device, random.bits, (2, 19)).ravel(), keys[:, 0] ^ keys[:, 1])
    wide = keys.astype(np.uint64)
    assert_array_equal(draw(device, random.bits, 38, aj.uint64), wide[:, 0] << 32 | wide[:, 1])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_uniform_and_normal_have_their_distributions(dtype, device):
    for samples, distribution in [
        (draw(device, random.uniform, COUNT, dtype, -2, 3), stats.uniform(-2, 5)),
        (draw(device, random.normal, COUNT, dtype), stats.norm()),
    ]:
        assert samples.dtype == dtype
        assert stats.kstest(samples, distribution.cdf).pvalue > LEAST_P
        assert stats.pearsonr(samples[1:], samples[:-1]).pvalue > LEAST_P


def test_a_uniform_half_never_rounds_to_one(device):
    samples = draw(device, random.uniform, COUNT, aj.float16)
    assert (samples.min(), samples.max()) == (0, 1 - 2**-10)


def test_a_python_probability_draws_as_f32():
    key = random.key(3)
    expected = random.bernoulli(key, np.float32(0.75), 99)
    assert_array_equal(random.bernoulli(key, 0.75, 99), expected)


def test_bernoulli_and_dropout(device):
    heads = draw(device, random.bernoulli, np.float32([0, 0.3, 1]), (COUNT, 3)).sum(0)
    assert (heads[0], heads[2]) == (0, COUNT)
    assert stats.binomtest(heads[1], COUNT, 0.3).pvalue > LEAST_P

    def total(x, key, rate):
        y = aj.nn.dropout(key, x, rate)
        return aj.sum(y), y

    x = np.full(COUNT, 3, np.float32)
    both = aj.jit(aj.grad(partial(total, rate=0.75), has_aux=True), device=device)
    gradient, y = map(np.asarray, both(x, random.key(1)))
    assert set(y) == {0, 12}
    assert_array_equal(gradient, y / 3)
    assert stats.binomtest(np.count_nonzero(y), COUNT, 0.25).pvalue > LEAST_P
    assert_array_equal(aj.nn.dropout(random.key(1), [np.inf], 1), [0])


def test_randint_is_even_over_any_span(device):
    jitted = aj.jit(lambda key, low, high: random.randint(key, COUNT, low, high), device=device)
    small = np.asarray(jitted(random.key(2), -3, 4))
    assert stats.chisquare(np.bincount(small + 3)).pvalue > LEAST_P
    assert small.max() == 3
    # A remainder of 64 bits would favour the first third of this span, and a product every third.
    huge = np.asarray(jitted(random.key(2), -(2**63), 2**62))
    for bins in ((huge >> 62) + 2, huge % 3):
        assert stats.chisquare(np.bincount(bins, minlength=3)).pvalue > LEAST_P
    assert_array_equal(jitted(random.key(2), 5, 5), 5)
    assert set(draw(device, random.randint, 9999, 0, 256, aj.uint8)) == set(range(256))


def test_misuse_of_random_numbers_is_named():
    key = random.key(0)
    for error, message, call in [
        (aj.ArgumentError, r"a key, which is a u32\[2\]", lambda: random.normal(0, 3)),
        (aj.DTypeError, "an integer", lambda: random.key(0.5)),
        (aj.DTypeError, "an integer", lambda: random.randint(key, 3, 0, 2.5)),
        (aj.DTypeError, "a float dtype", lambda: random.uniform(key, 3, aj.int32)),
        (aj.ShapeError, "broadcasts to", lambda: random.bernoulli(key, np.ones(2), 3)),
        (aj.Error, "299", lambda: random.randint(key, 3, 0, 300, aj.uint8)),
        (aj.ArgumentError, "rate", lambda: aj.nn.dropout(key, np.ones(2), 1.5)),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_categorical_follows_the_softmax(device):
    logits = np.float32([0, -np.inf, 1, 2]) + np.float32(2**22)
    counts = np.bincount(draw(device, random.categorical, np.tile(logits, (COUNT, 1)).T, 0))
    assert counts[1] == 0
    chances = np.exp([0, 1, 2]) / np.exp([0, 1, 2]).sum()
    assert stats.chisquare(counts[[0, 2, 3]], COUNT * chances).pvalue > LEAST_P


def test_every_permutation_is_equally_likely(device):
    shuffle = aj.jit(lambda seed: random.permutation(random.key(seed), 3), device=device)
    orders, counts = np.unique([shuffle(seed) for seed in range(600)], axis=0, return_counts=True)
    assert_allclose(np.sort(orders), np.tile(np.arange(3), (6, 1)))
    assert stats.chisquare(counts).pvalue > LEAST_P
