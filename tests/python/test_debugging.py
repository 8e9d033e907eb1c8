"""Profiles, host callbacks, Graphviz, and the search for NaN."""

import json

import numpy as np
import pytest

import adjoin as aj

AWKWARD = 'a "b" \\N <c> &amp; {d}\n\x01é'


def test_a_profile_times_every_step_of_every_run(device, tmp_path):
    graph = aj.Graph(AWKWARD)
    graph.set_source(AWKWARD)
    x = graph.input("x", (33, 33))
    graph.set_outputs([aj.nn.softmax(aj.tanh(aj.tanh(x @ x) @ x))])
    program = aj.Session(device).compile(graph)
    inputs = [np.ones((33, 33), np.float32)]
    profile = program.profile(inputs, runs=3)

    steps = profile.steps
    assert len(steps) == program.statistics().steps > 1
    for step in steps:
        assert f"[{step.place}] {step.description}" in program.explain()
        assert f"[{step.place}] {step.description}" in str(profile)
        assert step.seconds > 0
    shares = [float(row.split("%")[0]) for row in str(profile).splitlines()[2:]]
    assert shares == sorted(shares, reverse=True)
    assert sum(shares) == pytest.approx(100, abs=1)

    profile.save_chrome_trace(tmp_path / "trace.json")
    title, *events = json.loads((tmp_path / "trace.json").read_bytes())["traceEvents"]
    assert title["args"]["name"] == f"{AWKWARD} on {program.device}"
    events.sort(key=lambda event: event["ts"])
    assert [event["name"] for event in events] == [step.description for step in steps] * 3
    with pytest.raises(aj.ArgumentError, match="runs, got 0"):
        program.profile(inputs, runs=0)


def test_a_jitted_function_explains_and_profiles_the_program_that_it_runs(device):
    traces = []

    def scale(x, factor):
        traces.append(factor)
        return aj.exp(x) * factor

    jitted = aj.jit(scale, device=device, static_argnames="factor", donate_argnums=0)
    x = aj.zeros(5)
    assert "exp, multiply -> f32[5]" in jitted.explain(x, factor=2)
    assert [step.description for step in jitted.profile(x, factor=2).steps] == [
        "exp, multiply -> f32[5]"
    ]
    assert jitted(x, factor=2).tolist() == [2] * 5
    assert traces == [2]
