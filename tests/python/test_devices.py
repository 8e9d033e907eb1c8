"""Listing and choosing devices, and keeping whole programs on one."""

import signal

import numpy as np
import pytest
from numpy.testing import assert_allclose

import adjoin as aj
from onnx_models import reference_outputs
from present_devices import first_of, words_without_cuda
from processes import adjoin_json

pytestmark = pytest.mark.software_cases(1)


@pytest.fixture
def with_vulkan():
    first_of("vulkan")


def test_auto_picks_the_first_real_gpu_or_else_the_cpu():
    cpu, *gpus = aj.devices()
    best = next((gpu for gpu in gpus if not gpu.is_software), cpu)
    assert aj.Session("auto").device == best
    assert aj.device_put(np.ones(3), "auto").device == best
    result = aj.jit(lambda x: x * 2, device="auto")(np.arange(3, dtype=np.float32))
    assert (result.device, np.asarray(result).tolist()) == (best, [0, 2, 4])
    with pytest.raises(aj.DeviceError, match="auto:0"):
        aj.Session("auto:0")


@pytest.mark.usefixtures("with_vulkan")
def test_auto_passes_over_a_device_that_cannot_run_the_graph():
    script = """
        double = aj.jit(lambda x: x * 2, device="auto")
        for x in np.ones(3, np.float32), np.ones(3, np.float64), np.ones(2**21, np.float32):
            assert (np.asarray(double(x)) == 2).all()
            print(double(x).device)
        print(aj.jit(lambda x: x.astype(aj.float64) / 3, device="auto")(double(x[:3])).device)
    """
    small = "buffer_bytes=4000000"
    places = words_without_cuda(
        script, ADJOIN_VULKAN_LIMIT=f"software=0,f64=0,{small}", ADJOIN_WEBGPU_LIMIT=small
    )
    assert places == ["vulkan:0", "cpu", "cpu", "cpu"]


@pytest.fixture(params=["vulkan", "webgpu"])
def kind(request):
    """Runs the test on each back end that takes shaders, be it software or not."""
    return first_of(request.param).kind


def small_buffers(kind):
    """Settings that leave every device with buffers of 1 MiB, and make one look like hardware."""
    limit = f"buffer_bytes={2**20}"
    settings = {"ADJOIN_VULKAN_LIMIT": limit, "ADJOIN_WEBGPU_LIMIT": limit}
    return settings | {f"ADJOIN_{kind.upper()}_LIMIT": f"software=0,{limit}"}


def test_a_workspace_may_be_larger_than_any_buffer(kind):
    script = f"""
        def chain(x, w):
            kept = [x]
            for _ in range(6):
                kept.append((kept[-1] @ w) % 7)
            return sum(each[::-1] * (i + 1) for i, each in enumerate(kept))

        rng = np.random.default_rng(0)
        x, w = (rng.integers(0, 7, (rows, 29)).astype(np.float32) for rows in (4001, 29))
        graph = aj.Graph()
        graph.set_outputs([chain(graph.input("x", x.shape), graph.input("w", w.shape))])
        program = aj.Session("{kind}").compile(graph)
        print(program.statistics().workspace_bytes > 2**21)
        print(np.array_equal(program.run(dict(x=x, w=w))[0], chain(x, w)))
    """
    assert words_without_cuda(script, **small_buffers(kind)) == ["True", "True"]


def test_auto_passes_over_a_device_too_small_for_a_loops_results(kind):
    script = """
        count = lambda x: aj.scan(lambda carry, _: (carry + 1, carry), x, None, length=3)[1]
        for size in 2**10, 2**17:
            stack = aj.jit(count, device="auto")(np.zeros(size, np.float32))
            print(stack.device == aj.devices()[0], np.asarray(stack)[:, -1].sum())
    """
    assert words_without_cuda(script, **small_buffers(kind)) == ["False", "3.0", "True", "3.0"]


@pytest.mark.usefixtures("with_vulkan")
def test_auto_counts_inputs_and_does_not_try_a_full_gpu_again_through_webgpu():
    script = """
        x = np.ones(3 * 2**18, np.float32)
        print(aj.jit(lambda x: x.max(), device="auto")(np.tile(x, 2)).device)
        print(aj.jit(lambda x: x * 2, device="auto")(x).device)
        in_place = aj.jit(lambda x: x * 2, device="auto", donate_argnums=0)
        print(in_place(aj.device_put(x, "auto")).device)
    """
    places = words_without_cuda(
        script,
        ADJOIN_VULKAN_LIMIT=f"software=0,memory_bytes={2**22}",
        ADJOIN_WEBGPU_LIMIT="software=0",
    )
    assert places == ["cpu", "cpu", "vulkan:0"]


def test_without_a_driver_vulkan_is_absent_and_auto_is_the_cpu(tmp_path):
    script = """
        print(*aj.devices(), aj.Session("auto").device)
        try:
            aj.Session("vulkan")
        except aj.DeviceError:
            print("refused")
    """
    absent = str(tmp_path / "absent.json")
    assert words_without_cuda(script, VK_DRIVER_FILES=absent) == ["cpu", "cpu", "refused"]


def test_a_forked_process_gets_an_error_and_any_other_abort_still_aborts(kind):
    script = f"""
        import os, resource, signal
        double = aj.jit(lambda x: x * 2, device="{kind}")
        x = double(np.ones(3, np.float32))
        for aborts in (False, True):
            if os.fork() == 0:
                try:
                    double(x)
                except aj.DeviceError as error:
                    del double, x
                    print("fork" in str(error), *aj.devices(), flush=True)
                if aborts:
                    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                    signal.raise_signal(signal.SIGABRT)
                os._exit(0)
            print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
        print(np.asarray(double(x)).sum())
    """
    refused = ["True", "cpu"]
    assert words_without_cuda(script) == [*refused, "0", *refused, str(-signal.SIGABRT), "12.0"]


@pytest.mark.usefixtures("with_vulkan")
def test_the_command_shows_each_devices_abilities():
    listed = adjoin_json("devices", ADJOIN_VULKAN_LIMIT="f64=0,tiles=0", CUDA_VISIBLE_DEVICES="")
    cpu, gpu, *_ = listed
    assert (cpu["device"], cpu["is_software"], gpu["device"]) == ("cpu", False, "vulkan:0")
    assert "no f64" in gpu["abilities"]
    assert "no matrix tiles" in gpu["abilities"]


def assert_all_on(device, explanation):
    places = [
        line.split("[")[1] for line in explanation.splitlines() if line.lstrip()[:1].isdigit()
    ]
    assert places
    assert all(place.startswith(device) for place in places), explanation


@pytest.mark.without_f64
def test_the_encoder_has_no_step_on_the_host(device, model_path, rng):
    model = aj.load_onnx(model_path)
    inputs = {port.name: np.ones((1, 8), np.int64) for port in model.inputs}
    inputs["input_ids"] = rng.integers(1, 30_000, (1, 8))
    program = aj.Session(device).compile(model.graph(dict.fromkeys(inputs, (1, 8))))
    program.set_params(model.params)
    assert_all_on(device, program.explain())
    assert_allclose(program.run(inputs)[0], reference_outputs(model_path, inputs)[0], 0, 1e-4)


@pytest.mark.without_f64
def test_a_training_step_stays_on_its_device(device, rng):
    optimizer = aj.optim.adam(aj.optim.cosine_decay_schedule(0.05, 100))
    x, labels = rng.standard_normal((32, 10), np.float32), rng.integers(0, 4, 32)
    start = [rng.standard_normal(shape, np.float32) / 3 for shape in [(10, 16), (16, 4)]]

    def loss(weights):
        return aj.nn.cross_entropy(aj.nn.gelu(x @ weights[0]) @ weights[1], labels)

    def step(weights, state):
        value, gradients = aj.value_and_grad(loss)(weights)
        updates, state = optimizer.update(gradients, state, weights)
        return value, aj.optim.apply_updates(weights, updates), state

    def train(place):
        jitted = aj.jit(step, device=place, donate_argnums=(0, 1))
        state = aj.device_put((start, optimizer.init(start)), place)
        assert_all_on(place, jitted.explain(*state))
        for _ in range(20):
            value, *state = jitted(*state)
            assert state[0][0].device.kind == place
            yield float(value)

    losses = list(train(device))
    assert losses[-1] < losses[0] / 2
    assert_allclose(losses, list(train("cpu")), 1e-3)
