"""Jobs of several ranks under a real `mpirun`, which talk through shared memory and the loopback.

ADJOIN_TEST_MPIRUN names another launcher, with any options that it needs.
"""

import functools
import os
import shlex
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import adjoin as aj
from processes import BUILD, EXAMPLES, ROOT

EXAMPLE = EXAMPLES / "train_distributed.py"
MPIRUN = shlex.split(os.environ.get("ADJOIN_TEST_MPIRUN", "mpirun"))
SECONDS_TO_HANG = 300
needs_cuda = pytest.mark.skipif(
    all(each.kind != "cuda" for each in aj.devices()), reason="this machine has no cuda device"
)

ON_THIS_MACHINE = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    "OMPI_MCA_plm": "isolated",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "HYDRA_LAUNCHER": "fork",
    "HYDRA_IFACE": "lo",
    "UCX_TLS": "self,sm",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "HWLOC_COMPONENTS": "-gl,-opencl",
}


def run(*words, fails=False, **variables):
    environment = os.environ | ON_THIS_MACHINE | variables
    command = list(map(str, words))
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            output, _ = process.communicate(timeout=SECONDS_TO_HANG)
        finally:
            # A launcher that is asked to end takes its ranks with it.
            process.terminate()
    assert (process.returncode != 0) is fails, output
    return output


def launch(ranks, *words, **options):
    return run(*MPIRUN, "-n", ranks, *words, **options)


def python(code):
    preamble = "import os, sys\nimport adjoin as aj\nfrom adjoin import distributed as dist\n"
    return sys.executable, "-c", preamble + textwrap.dedent(code)


def collectives(selection):
    """After a failure on one rank the others are out of step, so the first ends the run."""
    tests = ROOT / "tests" / "python" / "test_collectives.py"
    return sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", "-k", selection, tests


def test_the_collectives_on_three_ranks_through_the_host():
    assert launch(3, *collectives("not webgpu"), ADJOIN_NCCL="0").count(" passed") == 3


@needs_cuda
@pytest.mark.parametrize("ranks", [1, 2])
def test_the_collectives_over_nccl(ranks):
    # NCCL lets ranks share a GPU only if it takes them for different machines.
    apart = ("sh", "-c", 'NCCL_HOSTID=rank$$ exec "$@"', "sh")
    assert launch(ranks, *apart, *collectives("cuda")).count(" passed") == ranks


@needs_cuda
def test_ranks_that_share_a_gpu_get_advice():
    code = """
        import pytest
        with pytest.raises(aj.DeviceError, match="ADJOIN_NCCL=0"):
            dist.all_reduce(aj.ones(3, device="cuda:0"))
        assert float(dist.all_reduce(1.0)) == 2
    """
    launch(2, *python(code))


def test_the_cpp_interface_on_two_ranks():
    tests = BUILD / "tests" / "cpp" / "adjoin_tests"
    output = launch(2, tests, "--gtest_filter=Distributed.*", "--gtest_color=no")
    assert output.count("[  PASSED  ] 3 tests") == 2


# Joining and leaving


def test_without_a_launcher_no_library_is_opened():
    code = """
        assert (dist.rank(), dist.size(), float(dist.all_reduce(2.0))) == (0, 1, 2.0)
        print(open("/proc/self/maps").read())
    """
    output = run(*python(code))
    assert "libadjoin" in output
    assert "libmpi" not in output


@pytest.mark.parametrize(
    ("library", "message"),
    [("libabsent.so", "no MPI library can be opened"), ("libm.so.6", "neither Open MPI nor MPICH")],
)
def test_a_launcher_without_a_library_is_an_error(library, message):
    output = launch(2, *python("dist.size()"), fails=True, ADJOIN_MPI_LIBRARY=library)
    assert "DeviceError" in output
    assert message in output


def test_the_library_of_another_launcher_is_an_error():
    code = """
        from mpi4py import MPI
        os.environ["SLURM_STEP_NUM_TASKS"] = "4"
        for name in ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MPI_LOCALNRANKS"):
            os.environ.pop(name, None)
        dist.size()
    """
    assert "(SLURM_STEP_NUM_TASKS=4), but MPI counts only 1" in launch(1, *python(code), fails=True)


def test_a_host_that_started_mpi_keeps_it():
    code = """
        import concurrent.futures, mpi4py, pytest
        mpi4py.rc.thread_level = "funneled"
        from mpi4py import MPI
        world = MPI.COMM_WORLD
        # A message of the host's is in flight throughout.
        request = world.irecv()
        total = dist.all_reduce(aj.full(3_000_000, dist.rank() + 1, dtype=aj.int32), "max")
        assert aj.all(dist.all_gather(total) == world.allreduce(world.rank + 1, MPI.MAX))
        world.send("ours", 1 - world.rank)
        assert (request.wait(), dist.rank()) == ("ours", world.rank)
        with concurrent.futures.ThreadPoolExecutor() as pool:
            with pytest.raises(aj.DeviceError, match="MPI_THREAD_SERIALIZED"):
                pool.submit(dist.barrier).result()
        MPI.Finalize()
        with pytest.raises(aj.DeviceError, match="finalised"):
            dist.barrier()
        print("checked")
    """
    assert launch(2, *python(code)).count("checked") == 2


def test_threads_children_and_a_later_host_share_the_job():
    code = """
        import concurrent.futures
        dist.barrier()
        if (child := os.fork()) == 0:
            try:
                dist.barrier()
            except aj.DeviceError:
                sys.exit(7)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            assert list(map(float, pool.map(dist.all_reduce, [1.0] * 40))) == [2.0] * 40
        from mpi4py import MPI
        assert MPI.COMM_WORLD.allreduce(1) == 2
        print("checked")
    """
    assert launch(2, *python(code)).count("checked") == 2


@pytest.mark.parametrize("host", ["", "from mpi4py import MPI"])
def test_a_rank_that_raises_ends_the_job(host):
    code = f"""
        {host}
        assert dist.rank() == 0
        dist.all_reduce(1.0)
    """
    assert "rank 1 has left the job" in launch(2, *python(code), fails=True)


@pytest.mark.parametrize("step", ["total(i)", "aj.scan(lambda _, j: (0, total(j)), 0, i[None])[1]"])
def test_a_run_that_fails_on_one_rank_is_an_error_on_all(step):
    code = f"""
        import pytest
        total = lambda i: dist.all_reduce(aj.arange(3.0)[i])
        step = aj.jit(lambda i: aj.sum({step}))
        with pytest.raises(aj.IndexError):
            step(7)
        assert step(1) == 2
        if dist.rank() == 1:
            with pytest.raises(aj.IndexError):
                step(7)
        for _ in range(2):
            with pytest.raises(aj.DeviceError, match="failed on rank 1 and not on rank 0"):
                step(1)
        print("checked")
    """
    assert launch(2, *python(code)).count("checked") == 2


# The training example

STEPS = 40


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("digits")
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 10, 500)
    images = rng.random((10, 8, 8))[labels] + rng.normal(0, 0.3, (500, 8, 8))
    np.save(folder / "images.npy", images.astype(np.float32))
    np.save(folder / "labels.npy", labels)
    return folder


def arguments(digits, checkpoint, batch):
    return digits, checkpoint, "--steps", STEPS, "--save-every", 10, "--batch", batch


@pytest.fixture(scope="module")
def uninterrupted(digits):
    """Gives the last checkpoint of two ranks for a size of the batch, which is trained once."""

    @functools.cache
    def train(batch):
        path = digits / f"{batch}.safetensors"
        launch(2, sys.executable, EXAMPLE, *arguments(digits, path, batch))
        return aj.load_weights(path)

    return train


@pytest.mark.parametrize("batch", [64, 37])
def test_two_ranks_learn_the_weights_of_one_process(batch, uninterrupted, digits, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE.parent)
    import train_digits

    monkeypatch.setattr(train_digits, "BATCH", batch)
    expected = train_digits.train(*train_digits.load_digits(digits)[0], STEPS, "cpu")
    for name, weight in expected.items():
        np.testing.assert_allclose(uninterrupted(batch)[f"params.{name}"], weight, atol=1e-5)


@pytest.mark.parametrize("victim", [0, 1])
def test_a_job_resumes_after_a_rank_is_killed(victim, uninterrupted, digits, tmp_path):
    killed_in_step_27 = f"""
        import runpy, signal, tqdm
        def trange(*bounds, **options):
            def steps():
                for step in range(*bounds):
                    if step == 27 and dist.rank() == {victim}:
                        os.kill(os.getpid(), signal.SIGKILL)
                    yield step
            return tqdm.tqdm(steps(), **options)
        tqdm.trange = trange
        sys.path.insert(0, {str(EXAMPLE.parent)!r})
        runpy.run_path({str(EXAMPLE)!r}, run_name="__main__")
    """
    checkpoint = tmp_path / "checkpoint.safetensors"
    words = arguments(digits, checkpoint, 37)
    launch(2, *python(killed_in_step_27), *words, fails=True)
    assert "resuming after step 20" in launch(2, sys.executable, EXAMPLE, *words)
    resumed = aj.load_weights(checkpoint)
    assert resumed.keys() == uninterrupted(37).keys()
    for name, array in uninterrupted(37).items():
        np.testing.assert_array_equal(resumed[name], array)
