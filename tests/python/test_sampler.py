"""The sampler against its definition."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import special, stats

import adjoin as aj


def probabilities(logits, temperature, top_k=None, top_p=1):
    order = np.argsort(-logits, kind="stable")[:top_k]
    shares = special.softmax(logits[order].astype(float) / temperature)
    shares[np.cumsum(shares) - shares >= top_p] = 0
    return np.bincount(order, shares / shares.sum(), len(logits))


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 1.3},
        {"temperature": 0.7, "top_k": 5},
        {"temperature": 2, "top_k": 1000},
        {"temperature": 1, "top_p": 0.6},
        {"temperature": 3, "top_k": 11, "top_p": 0.8},
        {"temperature": 1e300, "top_p": 0.33},
    ],
)
def test_the_distribution_of_samples(options, rng):
    logits = np.round(rng.standard_normal(37) * 2).astype("f4") / 2 + 1000
    logits[[3, 20]] = -np.inf
    sampler, on_device = aj.Sampler(**options, seed=1), aj.asarray(logits)
    counts = np.bincount([sampler.sample(on_device) for _ in range(6000)], minlength=37)
    expected = probabilities(logits, **options) * 6000
    assert_array_equal(counts > 0, expected > 0)
    assert stats.chisquare(counts[expected > 0], expected[expected > 0]).pvalue > 1e-3


def test_a_seed_fixes_the_samples_and_narrow_options_are_greedy(rng):
    logits = rng.standard_normal(1001).astype("f4")

    def draw(sampler):
        return [sampler.sample(logits) for _ in range(20)]

    assert draw(aj.Sampler(1, seed=5)) == draw(aj.Sampler(1, seed=5)) != draw(aj.Sampler(1, seed=6))
    for sampler in aj.Sampler(1e-300), aj.Sampler(1, top_k=1), aj.Sampler(1, top_p=1e-300):
        assert set(draw(sampler)) == {logits.argmax()}
    logits[[700, 300]] = 9
    assert set(draw(aj.Sampler())) == {300}


def test_the_sampler_refuses_nonsense():
    for options in {"temperature": -1}, {"temperature": np.nan}, {"top_k": 0}, {"top_p": 0}:
        with pytest.raises(aj.ArgumentError, match=next(iter(options))):
            aj.Sampler(**options)
    for logits in [np.nan] + [0] * 40, [0, np.inf], [-np.inf] * 2:
        with pytest.raises(aj.FloatingPointError):
            aj.Sampler().sample(np.float32(logits))
    with pytest.raises(aj.ShapeError, match=r"f32\[1, 3\]"):
        aj.Sampler().sample(np.zeros((1, 3), "f4"))
    with pytest.raises(aj.DTypeError, match="f64"):
        aj.Sampler().sample(np.zeros(3))
