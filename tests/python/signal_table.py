"""The op table's rows for complex numbers and Fourier transforms. The table checks real arrays, so
a complex operand is two of them, and a complex result is the stack of its parts."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import adjoin as aj
from op_table import Row


def in_parts(library, function, joins):
    def applied(*operands):
        if joins:
            operands = [operands[0] + 1j * operands[1]]
        result = function(*operands)
        return library.stack([library.real(result), library.imag(result)])

    return applied


def row(name, function, reference, *shapes, joins=False):
    return Row(
        name,
        in_parts(aj, function, joins),
        in_parts(np, reference, joins),
        shapes * 2 if joins else shapes,
        (aj.float32, aj.float64),
        epsilons=4,
        scale=16,
    )


def of_complex(name):
    return row(name, getattr(aj, name), getattr(np, name), (3, 5), joins=True)


def fourier(name, shape, joins=True, **options):
    ours, theirs = getattr(aj.fft, name), getattr(np.fft, name)
    return row(
        f"fft.{name} {shape}",
        lambda x: ours(x, **options),
        lambda x: theirs(x, **options),
        shape,
        joins=joins,
    )


def frequencies(name, count):
    ours, theirs = getattr(aj.fft, name), getattr(np.fft, name)
    return row(
        f"fft.{name}",
        lambda x: x * ours(6, 0.5, dtype=x.dtype),
        lambda x: x * theirs(6, 0.5),
        (count,),
    )


def stft(x, window):
    frames = sliding_window_view(np.pad(x, 2, "reflect"), 4)[::3]
    return np.fft.rfft(frames * window).T


SIGNAL_ROWS = [
    row("make_complex", aj.make_complex, lambda a, b: a + 1j * b, (3, 1), (5,)),
    *map(of_complex, ["real", "imag", "conj", "angle"]),
    fourier("fft", (2, 6)),
    fourier("fft", (37,), norm="ortho"),
    fourier("ifft", (3, 2), n=5, axis=0),
    fourier("rfft", (2, 6), joins=False),
    fourier("irfft", (2, 4)),
    fourier("hfft", (3,), n=5),
    fourier("ihfft", (5,), joins=False),
    fourier("fftn", (2, 3)),
    fourier("ifftn", (2, 3), s=(3,), axes=(0,)),
    fourier("rfftn", (3, 2), joins=False, axes=(1, 0)),
    fourier("irfftn", (2, 3)),
    fourier("fft2", (2, 3)),
    fourier("ifft2", (2, 3)),
    fourier("rfft2", (2, 3), joins=False),
    fourier("irfft2", (2, 3)),
    fourier("fftshift", (3, 4), joins=False),
    fourier("ifftshift", (3, 4), joins=False, axes=0),
    frequencies("fftfreq", 6),
    frequencies("rfftfreq", 4),
    row("fft.stft", lambda x, window: aj.fft.stft(x, window, 3), stft, (11,), (4,)),
]
