"""Calls from several threads at once."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adjoin as aj
from processes import in_new_process

pytestmark = pytest.mark.software_cases(1)

#: Seconds after which a test that would otherwise hang fails.
PATIENCE = 60


def test_threads_share_a_function_and_trace_each_signature_once(device):
    shapes = []

    def function(x):
        shapes.append(x.shape)
        return aj.tanh(x @ x.T)

    jitted = aj.jit(function, device=device)

    def check(seed):
        x = np.random.default_rng(seed).standard_normal((5 + seed % 3, 37))
        assert_allclose(jitted(x), np.tanh(x @ x.T), atol=1e-12)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(check, range(300)))
    assert sorted(shapes) == [(5, 37), (6, 37), (7, 37)]


def test_a_trace_blocks_neither_cached_calls_nor_other_threads_operations():
    tracing, finish = threading.Event(), threading.Event()

    def function(x):
        if x.ndim == 1:
            tracing.set()
            assert finish.wait(PATIENCE)
        return x + 1

    jitted = aj.jit(function)
    jitted(1.0)
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(jitted, np.zeros(2))
        assert tracing.wait(PATIENCE)
        assert (jitted(2.0) * aj.ones(())).item() == 3
        finish.set()
        assert slow.result().tolist() == [1, 1]


def test_a_run_sees_all_old_parameters_or_all_new(device):
    graph = aj.Graph()
    graph.set_outputs([graph.input("x", 999) + graph.param("a", 999) - graph.param("b", 999)])
    program = aj.Session(device).compile(graph)

    def step(number):
        value = np.full(999, number, np.float32)
        program.set_params({"a": value, "b": value})
        assert_array_equal(program.run({"x": value})[0], value)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(step, range(200)))


def test_the_thread_count_does_not_change_a_bit(rng):
    def function(x, w):
        return aj.nn.softmax(x @ w).sum(0), x.sum()

    x, w = rng.standard_normal((301, 257), np.float32), rng.standard_normal((257, 131), np.float32)
    for one, three in zip(*(aj.jit(function, threads=n)(x, w) for n in (1, 3)), strict=True):
        assert_array_equal(one, three)


def test_a_call_releases_the_gil():
    product, x = aj.jit(aj.matmul, threads=1), aj.ones((256, 256))
    product(x, x)
    start, ran = threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(start.wait()))
    interval = sys.getswitchinterval()
    # From here on, this thread keeps the GIL unless a call gives it up.
    sys.setswitchinterval(PATIENCE)
    try:
        other.start()
        start.set()
        assert any(product(x, x) is not None and ran for _ in range(10_000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_the_process_exits_cleanly_during_a_daemon_threads_call():
    script = """
import threading
function, running = aj.jit(aj.sin), threading.Event()
def spin():
    while True:
        function(1.0)
        running.set()
threading.Thread(target=spin, daemon=True).start()
running.wait()
"""
    in_new_process(script)
