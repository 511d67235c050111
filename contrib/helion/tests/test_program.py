"""Real code generation, and real compiles for sm_90 in a worker."""

import attrs
import helion
import pytest
import raced
import samples
import torch
from h100 import DEVICE
from tunefork_helion.adapter import HelionAdapter
from tunefork_helion.configs import from_fields

import tunefork
from tunefork import kit
from tunefork.testing import AdapterContract

pytestmark = pytest.mark.usefixtures("as_h100")
DOUBLE = samples.kernel(samples.double)


@pytest.fixture(autouse=True)
def tensors_count_as_on_the_card(monkeypatch):
    monkeypatch.setattr(tunefork.Device, "place", "cpu")


class TestContract(AdapterContract):
    @pytest.fixture
    def adapter(self):
        return "helion"

    @pytest.fixture
    def device(self):
        return DEVICE

    @pytest.fixture
    def kernel(self):
        return tunefork.Kernel(fn=DOUBLE, space=None, make_args=lambda *_: (torch.ones(4, 64),))


def problem_of(kernel, *args):
    adapter = HelionAdapter()
    space, names = adapter.configs(kernel, args, {}), tuple(kernel.signature.parameters)
    return tunefork.Problem(
        name=kernel.name, fn=kernel, adapter=adapter, space=space, device=DEVICE, args=args, parameters=names
    )


def program_of(kernel, *args):
    return HelionAdapter().program(problem_of(kernel, *args))


def test_one_launch_needs_no_torch_and_its_output_is_a_poisoned_buffer_in_the_returned_shape():
    program = program_of(DOUBLE, torch.ones(4, 64))
    (output,) = program.buffers().values()
    assert program.torch_free
    assert output.shape == (4, 64)
    assert output.isnan().all()


def test_an_output_that_the_host_zeroes_starts_as_zeros():
    program = program_of(samples.kernel(raced.column_sums), torch.ones(64, 64))
    assert program.torch_free
    assert program.zeroed == tuple(program.buffers()) == ("the output",)
    assert not program.buffers()["the output"].any()


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (samples.clears_its_argument, "calls zero_"),
        (samples.has_a_temporary, "does not return"),
        (samples.branches, "branch on the config"),
    ],
)
def test_host_code_that_does_more_runs_whole_and_not_on_the_callers_tensors(function, reason):
    program = program_of(samples.kernel(function), x := torch.ones(64))
    assert not program.torch_free
    assert reason in program.note
    assert x.eq(1).all()


def test_a_kernel_that_returns_its_argument_runs_whole_only_for_a_reference():
    problem = problem_of(samples.kernel(samples.returns_its_argument), torch.ones(64))
    assert problem.adapter.program(problem).torch_free
    assert not problem.adapter.program(attrs.evolve(problem, reference=lambda x: (x, x))).torch_free


def test_a_copy_that_looks_like_a_view_in_inference_mode_is_seen():
    with torch.inference_mode():
        assert not program_of(samples.kernel(samples.copies_its_argument), torch.ones(8, 16).T).torch_free


def test_configs_compile_for_sm_90_and_only_equal_launches_have_equal_digests():
    problem = problem_of(DOUBLE, torch.ones(4, 64))
    program = problem.adapter.program(problem)
    runtime = kit.resolve(program.runtime)(program.fn, DEVICE)

    def digest(**fields):
        launch = program.launch(from_fields(fields))
        return runtime.compile(*launch.call, launch).digest

    first = digest(block_sizes=[128])
    assert digest(block_sizes=[128], num_warps=4) == first
    assert len({first, digest(block_sizes=[64]), digest(block_sizes=[128], num_warps=2)}) == 3
    with pytest.raises(kit.Failure, match="pid_type") as caught:
        digest(block_sizes=[128], pid_type="nonsense")
    assert caught.value.status == "rejected"


def test_a_persistent_matmul_with_descriptors_compiles_in_a_worker_that_has_no_torch():
    problem = problem_of(samples.kernel(raced.matmul), *[torch.ones(64, 64, dtype=torch.float16)] * 2)
    config = helion.Config(block_sizes=[16, 16, 16], indexing="tensor_descriptor", pid_type="persistent_blocked")
    assert "make_tensor_descriptor" in problem.fn.bind(problem.args).to_triton_code(config)
    assert tunefork.lookup(tunefork.Provider, "cuda").precompiler(problem)(from_fields(config.config))()


def test_only_settings_that_change_the_code_make_another_kernel_of_it():
    def identity(**settings):
        return HelionAdapter().identify(helion.kernel(samples.double, **settings))

    assert identity(autotune_random_seed=1) == identity(autotune_effort="quick") != identity(dot_precision="ieee")
