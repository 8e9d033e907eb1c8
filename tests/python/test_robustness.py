"""What a long-lived process meets: Ctrl-C, fork, idleness, years of calls, and a damaged cache."""

import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import adjoin as aj
from present_devices import first_of
from processes import in_new_process

pytestmark = pytest.mark.software_cases


PRELUDE = """
import os, signal, threading, time

signal.signal(signal.SIGINT, signal.default_int_handler)

def press_ctrl_c():
    os.kill(os.getpid(), signal.SIGINT)

def is_interrupted(function, *arguments):
    threading.Timer(0.1, press_ctrl_c).start()
    try:
        function(*arguments)
    except KeyboardInterrupt:
        return True
    return False

def footprint():
    "Resident kilobytes, mappings, open files and threads."
    with open("/proc/self/statm") as sizes, open("/proc/self/maps") as maps:
        resident = int(sizes.read().split()[1]) * os.sysconf("SC_PAGESIZE") // 1024
        handles = [len(os.listdir(f"/proc/self/{kind}")) for kind in ("fd", "task")]
        return np.array([resident, len(maps.readlines()), *handles])
"""


def run(script, **variables):
    return in_new_process(PRELUDE + textwrap.dedent(script), **variables)


# Each counts to `end` in `size` numbers, and never gets to a negative one.
LOOPS = {
    "one kernel": "count(start(1))",
    "driven by the host": "count(start(10_000))",
    "brief loops in an endless one": "count(start(1), lambda c: count_on(c))",
    "an endless loop in a brief one": "aj.fori_loop(0, 3, lambda i, c: count(c), start(1))",
    "bounded": "aj.fori_loop(0, 10**15 if endless else 4, lambda i, c: step(c), start(1))",
}


@pytest.mark.parametrize("loop", LOOPS)
def test_ctrl_c_ends_a_loop_and_the_function_still_works(loop):
    run(f"""
        def function(end, endless):
            start = lambda size: (end * 0, aj.zeros(size))
            step = lambda c: (c[0] + 1, c[1] + 1)
            count = lambda c, step=step: aj.while_loop(lambda c: c[0] != end, step, c)
            count_on = lambda c: aj.while_loop(lambda d: d[0] <= c[0], step, c)
            return aj.max({LOOPS[loop]}[1])

        function = aj.jit(function, static_argnums=1)
        is_bounded = {loop == "bounded"}
        function.explain(-1, is_bounded)
        for _ in range(2):
            assert is_interrupted(function, -1, is_bounded)
            assert function(4, False) == 4
    """)


def test_ctrl_c_ends_a_loop_on_any_device(device):
    run(f"""
        def count(end):
            return aj.while_loop(lambda i: i != end, lambda i: i + 1, end * 0)

        count = aj.jit(count, device={device!r})
        assert count(np.float32(3)) == 3
        assert is_interrupted(count, np.float32(-1))
        assert count(np.float32(5)) == 5
    """)


# A driver may block on these until the loop ahead of them ends.
SEQUELS = {
    "a full queue": "functools.reduce(lambda y, _: aj.cumulative_sum(y) / 3, range(1500), x)",
    "a library's kernel": "aj.linalg.solve(aj.eye(3) + x * x[:, None], x)",
    "another loop": "aj.while_loop(lambda y: aj.sum(y) < 99, lambda y: y + 1, aj.sin(x))",
}


@pytest.mark.parametrize("sequel", SEQUELS)
def test_ctrl_c_ends_a_cuda_loop_whatever_follows_it(sequel):
    first_of("cuda")
    run(f"""
        import functools
        def function(end):
            x = aj.while_loop(lambda i: i != end, lambda i: i + 1, end * 0) + aj.arange(3.0)
            return {SEQUELS[sequel]}

        on_gpu, endless = aj.jit(function, device="cuda"), np.float32(-1)
        on_gpu.explain(endless)
        for _ in range(3):
            assert is_interrupted(on_gpu, endless)
            assert np.allclose(on_gpu(np.float32(2)), aj.jit(function)(np.float32(2)), atol=1e-5)
    """)


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_ends_a_kernel_that_would_take_many_minutes(threads):
    run(f"""
        def waves(x, y):
            product = x[:, None] * y
            for _ in range(8):
                product = aj.tanh(aj.exp(product))
            return aj.sum(product, axis=1)

        waves = aj.jit(waves, threads={threads})
        x, y = np.ones(2**24, np.float32), np.ones(2**12, np.float32)
        waves.explain(x, y)
        assert is_interrupted(waves, x, y)
        assert np.allclose(waves(x[:9], y), 4096 * 0.9908, rtol=1e-3)
    """)


def test_ctrl_c_ends_an_iterative_solve():
    run("""
        size = 3_000_000
        def laplacian(v):
            return 2 * v - aj.pad(v[1:], (0, 1)) - aj.pad(v[:-1], (1, 0))

        solve = aj.jit(lambda b, most: aj.sparse.cg(laplacian, b, max_iter=most, tol=1e-12))
        b = np.ones(size)
        solve.explain(b, 10**9)
        assert is_interrupted(solve, b, 10**9)
        assert not np.asarray(solve(0 * b, 10**9)).any()
    """)


def test_ctrl_c_ends_a_compilation_and_the_next_one_works(tmp_path):
    script = """
        import glob
        compiled = lambda: len(glob.glob(os.environ["ADJOIN_CACHE_DIR"] + "/kernels/" + "?" * 16))
        def press_once_it_has_begun():
            while not compiled():
                time.sleep(0.001)
            press_ctrl_c()

        function = aj.jit(lambda xs: [aj.sin(x) for x in xs], threads=1)
        xs = [np.ones(size, np.float32) for size in range(100, 500)]
        threading.Thread(target=press_once_it_has_begun).start()
        try:
            function(xs)
        except KeyboardInterrupt:
            assert np.allclose(function(xs[:1])[0], np.sin(1))
            print(compiled())
    """
    assert 0 < int(run(script, ADJOIN_CACHE_DIR=tmp_path)) < 400


def test_a_signal_whose_handler_returns_lets_the_call_go_on():
    run("""
        forever = aj.jit(lambda end: aj.while_loop(lambda i: i != end, lambda i: i + 1, end * 0))
        answers = [int(forever(2))]
        def handle(*_):
            answers.append(int(forever(3)))
            if len(answers) == 3:
                raise TimeoutError
            signal.setitimer(signal.ITIMER_REAL, 0.1)

        signal.signal(signal.SIGALRM, handle)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        try:
            forever(-1)
        except TimeoutError:
            pass
        assert answers == [2, 3, 3]
    """)


def test_a_child_can_trace_a_function_that_another_thread_was_tracing():
    run("""
        parent, tracing, forked = os.getpid(), threading.Event(), threading.Event()
        @aj.jit
        def double(x):
            if os.getpid() == parent:
                tracing.set()
                forked.wait()
            return x * 2

        threading.Thread(target=double, args=(1.0,)).start()
        tracing.wait()
        if os.fork() == 0:
            signal.alarm(100)
            os._exit(0 if double(4.0) == 8 else 1)
        forked.set()
        assert os.wait()[1] == 0
    """)


def test_a_child_gets_an_error_from_a_gpu_and_can_use_the_cpu(device):
    output = run(f"""
        double = aj.jit(lambda x: x * 2, device={device!r})
        ones = np.ones(3, np.float32)
        x = double(ones)
        if os.fork() == 0:
            signal.alarm(100)
            open_anew = lambda: aj.Session({device!r})
            for use in (lambda: double(ones), lambda: np.asarray(x), open_anew):
                try:
                    use()
                except aj.DeviceError as error:
                    print(error, flush=True)
            del double, x, use
            os._exit(0 if aj.jit(aj.sum, device="cpu")(ones) == 3 else 1)
        assert os.wait()[1] == 0 and np.asarray(double(x)).sum() == 12
    """)
    assert output.count("does not survive fork") == (0 if device == "cpu" else 3)


def test_an_idle_session_uses_no_processor(device):
    # Counting how often threads wake is exact, where a clock would need a tolerance.
    run(f"""
        def activity():
            for thread in os.listdir("/proc/self/task"):
                with open(f"/proc/self/task/{{thread}}/status") as status:
                    fields = dict(line.split(":", 1) for line in status)
                # A driver's own threads have other names.
                if int(thread) != os.getpid() and fields["Name"] == name:
                    yield fields["State"].split()[0], fields.get("voluntary_ctxt_switches")

        with open("/proc/self/comm") as own:
            name = "\\t" + own.read()
        product = aj.jit(lambda x: x @ x, device={device!r}, threads=3)
        product(np.ones((256, 256), np.float32))
        while True:
            before = list(activity())
            time.sleep(0.5)
            if before == list(activity()) and all(state == "S" for state, _ in before):
                break
        assert len(before) >= 2 or {device != "cpu"}
    """)


def test_memory_is_flat_over_many_runs(device):
    runs = 3_000 if first_of(device).is_software else 100_000
    run(f"""
        step = aj.jit(lambda p, x: {{"y": aj.nn.softmax(x @ p["w"])}}, device={device!r})
        arguments = {{"w": np.ones((8, 8), np.float32)}}, np.ones((2, 8), np.float32)
        for _ in range(500):
            step(*arguments)
        before = footprint()
        for _ in range({runs}):
            step(*arguments)
        growth = footprint() - before
        # The smallest leak, of 32 bytes a run, would be 3,000 kilobytes in 100,000 runs.
        assert (growth <= [1000, 4, 0, 0]).all(), growth
    """)


def test_memory_and_the_cache_are_bounded_over_a_thousand_compilations(tmp_path):
    script = """
        session = aj.Session()
        def compile_and_run(number):
            graph = aj.Graph(f"graph {number}")
            x = graph.input(f"x{number}", (1,))
            graph.set_outputs([x * number + (graph.param("w", (1,)) + 1)])
            program = session.compile(graph)
            program.set_param("w", np.zeros(1, np.float32))
            assert program.run({f"x{number}": np.ones(1, np.float32)})[0][0] == number + 1

        for number in range(100):
            compile_and_run(number)
        before = footprint()
        for number in range(100, 1100):
            compile_and_run(number)
        growth = footprint() - before
        # To keep a page of code for each would take 4,000 kilobytes.
        assert (growth <= [1000, 10, 0, 0]).all(), growth
    """
    run(script, ADJOIN_CACHE_DIR=tmp_path, ADJOIN_CACHE_MEGABYTES=1)
    entries = list(tmp_path.glob("kernels/" + "?" * 16))
    assert 2**17 < sum(entry.stat().st_size for entry in entries) <= 2**20


def many_at_once(x, size):
    arrays = [aj.broadcast_to(x[0] + i, (size,)) for i in range(80)]
    aj.debug.callback(lambda *arrays: None, *arrays)
    return x


TOO_LARGE = {
    "result": lambda x: aj.broadcast_to(x[0], (2**42,)) + 1,
    "temporary": lambda x: many_at_once(x, 2**36),
    "stack of a loop": lambda x: aj.scan(lambda c, _: (c + 1, c), x, None, 2**42)[1],
    "most elements": lambda x: aj.broadcast_to(x[0], (2**56,)) + 1,
    "sum beyond 64 bits": lambda x: many_at_once(x, 2**56),
}


@pytest.mark.parametrize("case", TOO_LARGE)
def test_too_much_memory_is_an_error_and_the_device_still_works(device, case):
    x = np.array([1, 2], np.float32)
    # A GPU's kernels index with 32 bits, and may refuse the size before it is allocated.
    expected = aj.MemoryError if device == "cpu" else (aj.MemoryError, aj.UnsupportedError)
    with pytest.raises(expected):
        aj.jit(TOO_LARGE[case], device=device)(x)
    assert_array_equal(aj.jit(lambda x: x + 1, device=device)(x), [2, 3])


@pytest.mark.parametrize(
    "call", [lambda: aj.arange(2**45), lambda: aj.arange(2**62), lambda: aj.fft.fft([1j], n=2**40)]
)
def test_too_much_memory_outside_a_run_is_the_same_error(call):
    with pytest.raises(aj.MemoryError):
        call()


def test_results_that_fit_one_by_one_but_not_together_are_refused():
    # Linux would grant each of these, and kill the process as they were filled.
    size = first_of("cpu").memory_bytes // 16
    fill = aj.jit(lambda xs: [aj.broadcast_to(x, (size,)) for x in xs], device="cpu")
    with pytest.raises(aj.MemoryError):
        fill([np.float32(1)] * 100)


@pytest.mark.parametrize("shape", [(2**32, 2**32), (2**62, 4), (2**63 - 1,), (2**64,), (3,) * 41])
def test_a_size_beyond_64_bits_is_an_error(shape):
    for make in (aj.zeros, lambda shape: aj.Graph().input("x", shape)):
        with pytest.raises(aj.Error):
            make(shape)


def test_a_refusal_of_the_system_is_an_error_that_passes():
    run("""
        import resource
        fill = aj.jit(lambda x: aj.broadcast_to(x, (2**26,)) + 1, threads=1)
        fill.explain(np.float32(1))
        with open("/proc/self/statm") as sizes:
            mapped = int(sizes.read().split()[0]) * os.sysconf("SC_PAGESIZE")
        before = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**26, before[1]))
        try:
            fill(np.float32(1))
            raise AssertionError("256 MB fitted in 64")
        except aj.MemoryError:
            resource.setrlimit(resource.RLIMIT_AS, before)
        assert np.asarray(fill(np.float32(1)))[-1] == 2
    """)


def test_processes_share_a_cache_and_mend_it(tmp_path, rng):
    script = """
        for size in range(1, 9):
            assert aj.jit(lambda x: aj.sum(x * 3))(np.ones(size, np.float32)) == 3 * size
    """

    def run_two():
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda _: run(script, ADJOIN_CACHE_DIR=tmp_path), range(2)))
        return {entry: entry.read_bytes() for entry in tmp_path.glob("kernels/" + "?" * 16)}

    sound = run_two()
    assert len(sound) >= 8
    for number, (entry, contents) in enumerate(sound.items()):
        half = contents[: len(contents) // 2]
        entry.write_bytes([b"", half, half + rng.bytes(len(half)), contents + b"\0"][number % 4])
    assert run_two() == sound
