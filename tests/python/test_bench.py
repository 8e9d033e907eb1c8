"""The benchmark harness, with NumPy standing in for every contender."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from bench import __main__ as command
from bench import chart, report
from bench.measure import difference, measure, take_turns
from bench.process import Process
from bench.result import Result, Spread, Timing, mean_ratio
from bench.worker import Worker
from bench.workload import OURS, Case, Runner, Settings, Target, Workload

SETTINGS = Settings(threads=1)


def scaling(factor, settings, inputs):
    return Runner(lambda: inputs["x"] * factor, lambda y: [y])


def missing(settings, inputs):
    import a_package_that_is_not_installed  # noqa: F401


def raising(settings, inputs):
    raise ValueError("no such operator")


def crashing(settings, inputs):
    os._exit(3)


def recording(log, settings, inputs):
    """Notes its process, its cores and what its cache holds, then adds to the cache."""
    cache = Path(os.environ["ADJOIN_CACHE_DIR"])
    cache.mkdir(exist_ok=True)
    with log.open("a") as file:
        print(os.getpid(), len(os.sched_getaffinity(0)), len(list(cache.iterdir())), file=file)
    (cache / "kernel").touch()
    return scaling(2, settings, inputs)


DOUBLING = partial(scaling, 2)


def workload(peers, ours=DOUBLING, from_start=False):
    case = Case({"x": np.arange(5.0)}, ours, peers)
    return Workload("double", lambda _: case, {"cpu": Target(1, 2)}, from_start)


def run(*arguments, peers=None, **keywords):
    return measure(
        workload(*arguments, **keywords), SETTINGS, peers=peers, rounds=3, turn_seconds=0.001
    )


def test_every_available_peer_that_is_asked_for_is_timed_in_every_round():
    result = run({"a": DOUBLING, "b": missing, "c": crashing}, peers=["a", "b"])
    assert result.error is None
    assert {name: len(t.seconds) for name, t in result.timings.items()} == {OURS: 3, "a": 3}
    assert all(timing.peak_bytes > 2**20 for timing in result.timings.values())
    assert "a_package_that_is_not_installed" in result.left_out["b"]
    assert result.left_out["c"] == "not asked for"


@pytest.mark.parametrize(
    ("peer", "message"),
    [
        (partial(scaling, 2.01), "adjoin and peer disagree: output 0 is off by up to 0.04"),
        (raising, "peer: ValueError: no such operator"),
        (crashing, "peer: its process ended with status 3"),
        (missing, "no peer is left to check the outputs against"),
    ],
)
def test_nothing_is_timed_unless_the_outputs_are_confirmed(peer, message):
    result = run({"peer": peer})
    assert (result.error, result.timings, result.verdict) == (message, {}, "failed")


def test_each_start_is_a_new_process_with_an_empty_cache(tmp_path):
    log = tmp_path / "log"
    assert run({"peer": DOUBLING}, partial(recording, log), from_start=True).error is None
    starts = [line.split() for line in log.read_text().splitlines()]
    assert len({pid for pid, _, _ in starts}) == 4  # The check, and three rounds.
    assert {(cores, cached) for _, cores, cached in starts} == {("1", "0")}


def test_a_process_is_stopped_between_orders_and_gone_afterwards():
    with Process(SETTINGS) as process:
        status = Path(f"/proc/{process.pid}/status")
        for _ in range(2):
            process.ask(Worker.peak_bytes)
            assert "State:\tT" in status.read_text()
    assert not status.exists()


def test_a_worker_holds_no_library_until_its_contender_asks():
    libraries = {"adjoin", "jax", "llama_cpp", "onnxruntime", "scipy", "torch"}
    script = f"import sys, bench.worker, bench.workloads; print(set(sys.modules) & {libraries})"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"set()\n"


def test_the_order_of_turns_rotates():
    order = []
    seconds = take_turns({n: lambda n=n: order.append(n) or len(order) for n in "abc"}, rounds=3)
    assert "".join(order) == "abcbcacab"
    assert seconds["a"] == [1, 6, 8]


@pytest.mark.parametrize(
    ("ours", "theirs", "message"),
    [
        ([np.array([1e-5, 1.0])], [np.array([0.0, 1.0])], None),
        ([np.array([1e-3, 1.0])], [np.array([0.0, 1.0])], "output 0 is off by up to 0.001"),
        ([np.array([np.nan])], [np.array([np.nan])], "output 0 is off by up to nan"),
        ([np.array([1.0])], [np.array([np.inf])], "output 0 is off by up to inf"),
        ([np.ones(1)], [np.ones(2)], "output 0 is float64[1] against float64[2]"),
        ([np.ones(1, "f")], [np.ones(1)], "output 0 is float32[1] against float64[1]"),
        ([], [np.ones(1)], "0 outputs against 1"),
    ],
)
def test_outputs_are_compared_in_type_and_value(ours, theirs, message):
    assert difference(ours, theirs, tolerance=1e-4) == message


def test_the_ratio_pairs_our_rounds_with_those_of_the_fastest_peer():
    seconds = {OURS: [1, 2, 8], "slow": [0.5, 9, 9], "fast": [4, 2, 16]}
    result = Result("x", Target(), {name: Timing(times) for name, times in seconds.items()})
    assert result.fastest_peer == "fast"
    assert result.ratio == Spread(1.5, 2, 3)


@pytest.mark.parametrize(
    ("target", "rounds", "verdict"),
    [
        (Target(1, 2), 15, "goal met"),
        (Target(2, 3), 15, "must met"),
        (Target(2), 15, "must met"),
        (Target(2.1, 3), 15, "missed"),
        (Target(1, 2), 14, "too few rounds"),
        (Target(), 15, "no target"),
    ],
)
def test_verdicts(target, rounds, verdict):
    timings = {OURS: Timing([1] * rounds), "peer": Timing([2] * rounds)}
    assert Result("x", target, timings).verdict == verdict


def result_with(name, ratio, must=1):
    return Result(name, Target(must), {OURS: Timing([1]), "peer": Timing([ratio])})


def test_the_mean_counts_every_row_with_a_target():
    results = [result_with("a", 0.5), result_with("b", 8), result_with("c", 100, must=None)]
    assert mean_ratio(results) == pytest.approx(2)
    assert mean_ratio([*results, Result("failed", Target(1))]) is None


def test_the_chart_shows_each_measured_row(tmp_path):
    results = [result_with("lost", 0.37), result_with("won", 12.5), Result("failed", Target(1))]
    (tmp_path / "results.json").write_text(json.dumps(report.document(SETTINGS, results)))
    chart.main([str(tmp_path / "results.json"), "--output", str(tmp_path / "chart.svg")])
    texts = set(ElementTree.parse(tmp_path / "chart.svg").getroot().itertext())
    assert {"cpu", "lost", "0.37", "won", "12.50"} <= texts
    assert "failed" not in texts


@pytest.mark.parametrize(("peer", "status"), [(DOUBLING, 0), (partial(scaling, 3), 1)])
def test_the_command_prints_a_table_and_writes_json(peer, status, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(command, "WORKLOADS", [workload({"jax": peer})])
    path = tmp_path / "results.json"
    assert command.main(["--rounds", "1", "--json", str(path)]) == status
    (row,) = json.loads(path.read_text())["workloads"]
    assert row["verdict"] == ("failed" if status else "too few rounds")
    assert set(row["contenders"]) == (set() if status else {OURS, "jax"})
    last_line = capsys.readouterr().out.splitlines()[-1]
    assert last_line.startswith("double")
    assert row["verdict"] in last_line


def test_a_lower_precision_has_a_wider_tolerance_and_no_target():
    close = workload({"jax": partial(scaling, 2.002)})
    results = [measure(close, Settings(threads=1, precision=p), rounds=1) for p in ("f32", "f16")]
    assert [result.verdict for result in results] == ["failed", "no target"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--only matmul,typo", "no workload 'typo' on cpu; there are matmul"),
        ("--only call --device cuda", "no workload 'call' on cuda"),
        ("--peers numpy", "no peer 'numpy'"),
        ("--rounds 0", "expected a positive integer"),
        ("--threads 100000", "cores are available"),
        ("--model absent.onnx", "absent.onnx is not a file"),
        ("--json absent/results.json", "cannot write"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        command.parse_arguments(arguments.split())
    assert message in capsys.readouterr().err
