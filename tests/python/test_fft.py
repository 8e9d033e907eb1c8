"""Fourier transforms against NumPy, SciPy and JAX."""

import jax
import numpy as np
import pytest
from scipy import signal

import adjoin as aj

# One butterfly; each kind of radix, with and without a remainder of vectors; Bluestein's method.
LENGTHS = [1, 2, 7, 31, 48, 90, 243, 1000, 1024, 1009, 2 * 37, 17 * 19]


def draw(rng, shape, dtype):
    parts = rng.standard_normal((2, *shape))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def assert_near(actual, expected, dtype, epsilons=3):
    """In norm. NumPy's own error is 0.5 to 2 epsilons at these lengths."""
    assert (actual.dtype, actual.shape) == (dtype, expected.shape)
    error = np.linalg.norm(np.asarray(actual) - expected)
    assert error <= epsilons * np.finfo(dtype).eps * np.linalg.norm(expected)


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_lengths(length, dtype, device, rng):
    z = draw(rng, (3, length), dtype)

    def transforms(fft, z):
        return fft.fft(z), fft.ifft(z), fft.rfft(z.real), fft.irfft(z, length)

    results = aj.jit(lambda z: transforms(aj.fft, z), device=device)(z)
    exact = transforms(np.fft, z.astype(np.clongdouble))
    for actual, expected, wanted in zip(results, exact, [dtype] * 3 + [z.real.dtype], strict=True):
        assert_near(actual, expected, wanted)


@pytest.mark.parametrize("length", [2**16, 10007])
def test_a_long_signal_keeps_its_accuracy(length, device, rng):
    z = draw(rng, (length,), np.complex64)
    assert_near(aj.fft.fft(aj.device_put(z, device)), np.fft.fft(z.astype(complex)), z.dtype)


@pytest.mark.parametrize("norm", [None, "ortho", "forward"])
def test_arguments_are_numpys(norm, device, rng):
    x = draw(rng, (5, 6, 3), np.float64)

    def transforms(fft, x):
        z = x * (1 + 2j) + 1j
        return [
            fft.fft(x, 4, 0, norm),
            fft.ifft(z, 37, 1, norm),
            fft.rfft(x, 8, -2, norm),
            fft.irfft(z, 5, 1, norm),
            fft.hfft(z, norm=norm),
            fft.ihfft(x, axis=1, norm=norm),
            fft.fftn(z, (-1, 4), (1, 0), norm),
            fft.ifftn(z, axes=(2, 2), norm=norm),
            fft.rfftn(x, norm=norm),
            fft.irfftn(z, (4, 7), (2, 0), norm),
        ]

    results = aj.jit(lambda x: transforms(aj.fft, x), device=device)(x)
    for actual, expected in zip(results, transforms(np.fft, x), strict=True):
        assert_near(actual, expected, expected.dtype, 6)


def test_views_and_constants_are_transformed(device, rng):
    z = draw(rng, (24, 40), np.complex128)

    def transforms(xp, z):
        x = z.real
        return [
            xp.fft.fft(z.T),
            xp.fft.rfft(x[::-1, ::2]),
            xp.fft.rfft(xp.broadcast_to(x[:, :1], (24, 32))),
            xp.fft.ifft(xp.ones(48, dtype=z.dtype)) + z[0, 0],
            xp.fft.irfft(z[:, :21]) * x + 1,
        ]

    results = aj.jit(lambda z: transforms(aj, z), device=device)(z)
    for actual, expected in zip(results, transforms(np, z), strict=True):
        assert_near(actual, expected, expected.dtype)


@pytest.mark.parametrize("dtype", ["bool", "int32", "int64", "float16"])
def test_other_dtypes_are_widened(dtype, device):
    x = (np.arange(64) % 5).astype(dtype)
    wanted = np.complex128 if dtype == "int64" else np.complex64
    assert_near(aj.jit(aj.fft.rfft, device=device)(x), np.fft.rfft(x.astype(float)), wanted)


def test_an_empty_batch_and_an_empty_signal(device):
    assert aj.jit(aj.fft.rfft, device=device)(np.zeros((0, 8))).shape == (0, 5)
    assert aj.jit(aj.fft.irfft, device=device)(np.zeros((0, 5), complex)).shape == (0, 8)
    padded = aj.jit(lambda x: aj.fft.fft(x, 3), device=device)(np.zeros((2, 0)))
    np.testing.assert_array_equal(padded, np.zeros((2, 3)))


@pytest.mark.parametrize("count", [1, 6, 7])
def test_frequencies(count):
    for name in ("fftfreq", "rfftfreq"):
        ours = getattr(aj.fft, name)(count, 0.1)
        assert_near(ours, getattr(np.fft, name)(count, 0.1), np.float32)


@pytest.mark.parametrize(
    ("length", "hop", "padding"),
    [(16, 4, "reflect"), (15, 7, "zeros"), (8, 1, None), (6, 9, None), (50, 70, None)],
)
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_stft_is_scipys(length, hop, padding, dtype, device, rng):
    x = draw(rng, (2, 61), dtype)
    window = signal.get_window("hann", length)
    # SciPy's frames overlap or touch, so a longer hop picks among those of hop 1.
    expected = signal.stft(
        x,
        window=window,
        nperseg=length,
        noverlap=length - 1,
        nfft=length + 3,
        return_onesided=dtype is np.float64,
        boundary={"reflect": "even"}.get(padding, padding),
        padded=False,
    )[2][..., ::hop]

    def transforms(x):
        return [aj.fft.stft(x, w, hop, n=length + 3, padding=padding) for w in (length, window)]

    for actual in aj.jit(transforms, device=device)(x):
        assert_near(actual, expected * window.sum(), np.complex128, 6)


@pytest.mark.parametrize("length", [6, 7])
def test_cotangents_are_jaxs(length, device, rng):
    z, cotangent = draw(rng, (2, 2, length), np.complex128)
    half = length // 2 + 1

    def pulled(vjp, fft, z, cotangent):
        return [
            vjp(fft.fft, z)[1](cotangent)[0],
            vjp(fft.ifft, z)[1](cotangent)[0],
            vjp(fft.rfft, z.real)[1](cotangent[:, :half])[0],
            vjp(lambda z: fft.irfft(z, length), z[:, :half])[1](cotangent.real)[0],
        ]

    results = aj.jit(lambda *both: pulled(aj.vjp, aj.fft, *both), device=device)(z, cotangent)
    with jax.enable_x64():
        wanted = jax.jit(lambda *both: pulled(jax.vjp, jax.numpy.fft, *both))(z, cotangent)
    for actual, expected in zip(results, map(np.asarray, wanted), strict=True):
        assert_near(actual, expected, expected.dtype, 6)


def test_a_transform_copies_nothing(device):
    steps = aj.jit(aj.fft.ifft, device=device).profile(np.zeros((4, 256), np.complex64)).steps
    assert [step.description.split()[0] for step in steps] == ["fft"] * (
        2 if device == "cpu" else 1
    )


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: aj.fft.fft(x, 0), aj.ShapeError, "fft: expected a length of at least 1"),
        (lambda x: aj.fft.irfft(x[:1]), aj.ShapeError, "irfft: expected a length"),
        (lambda x: aj.fft.ifft(x, axis=1), aj.ShapeError, "ifft: expected an axis"),
        (lambda x: aj.fft.fft(x, 2**60), aj.ShapeError, "2\\^56"),
        (lambda x: aj.fft.fft(x, norm="none"), aj.ArgumentError, "norm"),
        (lambda x: aj.fft.rfft(x * 1j), aj.DTypeError, "rfft: expected real numbers"),
        (lambda x: aj.fft.fftn(x, (4, 4), (0,)), aj.ShapeError, "a length for each"),
        (lambda x: aj.fft.rfftn(x, axes=()), aj.ShapeError, "rfftn: expected an axis"),
        (lambda x: aj.fft.fftfreq(0), aj.ShapeError, "at least one sample"),
        (lambda x: aj.fft.stft(x, 4, 0), aj.ArgumentError, "hop"),
        (lambda x: aj.fft.stft(x, 4, n=3), aj.ShapeError, "at least the window's 4"),
        (lambda x: aj.fft.stft(x, 9, padding=None), aj.ShapeError, "enough samples"),
        (lambda x: aj.fft.stft(x, 16), aj.ShapeError, "to reflect"),
        (lambda x: aj.fft.stft(x, x[None]), aj.ShapeError, "a vector as its window"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(aj.ones(8))
