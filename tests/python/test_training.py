"""The loss and the optimisers, against their formulas in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax, softmax

import adjoin as aj
from adjoin import optim

# The loss


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_cross_entropy_and_its_gradient_skip_ignored_rows(reduction, device, rng):
    logits = (1000 + 3 * rng.standard_normal((3, 5, 19))).astype(np.float32)
    labels = rng.integers(19, size=(3, 5))
    labels[1, 2:] = -100
    kept = labels >= 0
    is_label = labels[..., None] == np.arange(19)
    losses = -(log_softmax(logits.astype(float), -1) * is_label).sum(-1)
    slopes = (softmax(logits.astype(float), -1) - is_label) * kept[..., None]
    logits[1, 3] = np.nan

    def total(x, y):
        loss = aj.nn.cross_entropy(x, y, ignore_index=-100, reduction=reduction)
        return aj.sum(loss), loss

    gradient, loss = aj.jit(aj.grad(total, has_aux=True), device=device)(logits, labels)
    share = 1 / kept.sum() if reduction == "mean" else 1
    assert_allclose(loss, losses if reduction == "none" else losses.sum() * share, rtol=2e-6)
    assert_allclose(gradient, slopes * share, atol=1e-6)


def test_cross_entropy_of_no_rows_is_zero_and_of_impossible_classes_finite():
    logits = np.array([[0, -np.inf, 0]], np.float32)
    assert float(aj.nn.cross_entropy(logits, [7], ignore_index=7)) == 0
    assert float(aj.nn.cross_entropy(logits[:0], np.zeros(0, int))) == 0
    loss, gradient = aj.value_and_grad(aj.nn.cross_entropy)(logits, np.array([2]))
    assert_allclose(loss, np.log(2))
    assert_allclose(gradient, [[0.5, 0, -0.5]])


def test_a_bad_label_is_an_index_error_even_for_the_gradient_alone(device):
    for function in (aj.nn.cross_entropy, aj.grad(aj.nn.cross_entropy)):
        jitted = aj.jit(function, device=device)
        for label in (3, -1, 2**32):
            with pytest.raises(IndexError, match=f"index {label} "):
                jitted(np.zeros((2, 3), np.float32), np.array([0, label]))
    with pytest.raises(aj.DTypeError, match="labels must be integers"):
        aj.nn.cross_entropy(np.zeros((2, 3)), np.zeros(2))
    with pytest.raises(aj.ShapeError, match=r"got \[2, 3\] and \[3\]"):
        aj.nn.cross_entropy(np.zeros((2, 3)), np.zeros(3, int))


# Optimisers. A rule takes the step's number, a gradient, its parameter and two moments to change.


def momentum_rule(t, g, p, m, v, nesterov=False):
    m[...] = 0.8 * m + g
    return g + 0.8 * m if nesterov else m


def adam_rule(t, g, p, m, v):
    m[...] = 0.9 * m + 0.1 * g
    v[...] = 0.999 * v + 0.001 * g * g
    return m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)


def lion_rule(t, g, p, m, v):
    direction = np.sign(0.9 * m + 0.1 * g)
    m[...] = 0.99 * m + 0.01 * g
    return direction + 1e-3 * p


def muon_rule(t, g, p, m, v):
    """The iteration is a polynomial in each singular value."""
    if g.ndim != 2:
        return adam_rule(t, g, p, m, v)
    m[...] = 0.95 * m + 0.05 * g
    left, values, right = np.linalg.svd(0.95 * m + 0.05 * g, full_matrices=False)
    values /= np.linalg.norm(values) + 1e-8
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return (left * values) @ right * max(1, g.shape[1] / g.shape[0]) ** 0.5


RULES = {
    "sgd": (optim.sgd, lambda t, g, p, m, v: g),
    "momentum": (lambda rate: optim.sgd(rate, 0.8), momentum_rule),
    "nesterov": (lambda rate: optim.sgd(rate, 0.8, True), lambda *a: momentum_rule(*a, True)),
    "adam": (optim.adam, adam_rule),
    "adamw": (
        lambda rate: optim.adamw(rate, weight_decay=0.3),
        lambda *a: adam_rule(*a) + 0.3 * a[2],
    ),
    "lion": (optim.lion, lion_rule),
    "muon": (optim.muon, muon_rule),
    "clip": (
        lambda rate: optim.chain(optim.clip(0.5), optim.adam(rate)),
        lambda t, g, *rest: adam_rule(t, g.clip(-0.5, 0.5), *rest),
    ),
}


@pytest.mark.parametrize("name", RULES)
def test_optimizers_follow_their_formulas(name, device, rng):
    make, rule = RULES[name]
    optimizer = make(optim.linear_schedule(0.1, 0.02, 2))
    shapes = {"wide": (3, 7), "tall": (5, 2), "bias": (9,)}
    expected = {key: rng.standard_normal(shape) for key, shape in shapes.items()}
    moments = {key: np.zeros((2, *shape)) for key, shape in shapes.items()}

    def step(params, state, gradients):
        updates, state = optimizer.update(gradients, state, params)
        return optim.apply_updates(params, updates), state

    jitted = aj.jit(step, device=device)
    params = {key: value.copy() for key, value in expected.items()}
    state = optimizer.init(params)
    for t, rate in enumerate([0.1, 0.06, 0.02, 0.02], 1):
        gradients = {key: rng.standard_normal(shapes[key]) for key in reversed(shapes)}
        params, state = jitted(params, state, gradients)
        for key, value in expected.items():
            value -= rate * rule(t, gradients[key], value, *moments[key])
            assert_allclose(params[key], value, atol=1e-11)


def test_halves_keep_their_dtype_and_their_state_is_f32():
    params = [np.ones(3, np.float16)]
    optimizer = optim.adam(0.25)
    # The square of this gradient is 0 in f16.
    updates, state = optimizer.update([np.full(3, 1e-4, np.float16)], optimizer.init(params))
    assert [moment[0].dtype for moment in state.moments] == [aj.float32, aj.float32]
    assert int(state.step) == 1
    (result,) = optim.apply_updates(params, updates)
    assert_array_equal(result, np.full(3, 0.75, np.float16), strict=True)


@pytest.mark.parametrize(("size", "factor"), [(1, 0.4), (0.1, 1), (0, 1)])
def test_clipping_by_the_global_norm(size, factor):
    gradients = {"a": size * np.array([3.0]), "b": (size * np.array([[0, -4.0]]),)}
    assert_allclose(optim.global_norm(gradients), 5 * size)
    optimizer = optim.clip_by_global_norm(2)
    clipped, _ = optimizer.update(gradients, optimizer.init(gradients))
    assert_allclose(clipped["a"], factor * gradients["a"])
    assert_allclose(clipped["b"][0], factor * gradients["b"][0])


def test_schedules():
    counts = np.array([0, 2, 4, 8, 12, 99])
    for schedule, expected in [
        (optim.linear_schedule(1, 3, 8), [1, 1.5, 2, 3, 3, 3]),
        (optim.exponential_decay(3, 4, 0.5), 3 * 0.5 ** (counts / 4)),
        (optim.cosine_decay_schedule(4, 4, 0.25), [4, 2.5, 1, 1, 1, 1]),
        (optim.warmup_cosine_decay_schedule(0, 3, 4, 12, 1), [0, 1.5, 3, 2, 1, 1]),
    ]:
        assert_allclose(schedule(counts), expected, atol=1e-14)


def test_a_step_is_differentiable_in_its_learning_rate():
    def loss_after_step(rate, x):
        optimizer = optim.sgd(rate)
        updates, _ = optimizer.update(2 * x, optimizer.init(x))
        return aj.sum(optim.apply_updates(x, updates) ** 2)

    assert_allclose(aj.grad(loss_after_step)(np.array(0.25), np.array([1.0, 2.0])), -10)


def test_misuse_of_an_optimizer_is_named():
    params = {"w": np.ones(2, np.float32)}
    state = optim.adam(0.1).init(params)
    for error, message, call in [
        (aj.ArgumentError, "b2 must be", lambda: optim.adam(0.1, b2=1)),
        (aj.ArgumentError, "needs the parameters", lambda: optim.adamw(0.1).update(params, state)),
        (aj.ArgumentError, "tensors of state", lambda: optim.sgd(0.1).update(params, state)),
        (aj.ArgumentError, "only one has", lambda: optim.apply_updates(params, {"v": np.ones(2)})),
        (aj.ShapeError, "shape", lambda: optim.apply_updates(params, {"w": np.ones(1)})),
        (aj.DTypeError, "floats", lambda: optim.adam(0.1).init([np.ones(2, int)])),
        (aj.ArgumentError, "warmup_steps", lambda: optim.warmup_cosine_decay_schedule(0, 1, 5, 5)),
    ]:
        with pytest.raises(error, match=message):
            call()
