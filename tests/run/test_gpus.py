"""What happens on a machine with GPUs. The driver and JAX's devices are mocks."""

import importlib
import os
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import jax
import pytest

from jaxrl_suite import InputError, JaxrlWarning, RunError, nvidia, train
from jaxrl_suite.run import cards, devices, distributed, launches, machine, placement, provenance
from jaxrl_suite.run.settings import Settings
from tests.support.helpers import TOY, call

FREE = (10, 30, 20, 40)

MODULE = """\
%sum (a: f32[4]) -> f32[4] {
  ROOT %add = f32[4]{0} add(%a, %a)
}

%ordered (a: f32[4]) -> f32[4] {
  ROOT %sort = f32[4]{0} sort(%a), dimensions={0}, to_apply=%sum
}

%test (a: (s32[], f32[4])) -> pred[] {
  ROOT %less = pred[] fusion(%a), kind=kLoop, calls=%sum
}

%step (a: (s32[], f32[4])) -> (s32[], f32[4]) {
  %x = f32[4]{0} get-tuple-element(%a), index=1
  %y = f32[4]{0} fusion(%x), kind=kCustom, calls=%ordered
  %z = (f32[4]{0}, s8[9]{0}) custom-call(%y), custom_call_target="__cublas$gemm"
  ROOT %both = (s32[], f32[4]{0}) tuple(%i, %z)
}

ENTRY %main (a: f32[4]) -> f32[4] {
  %copy = f32[4]{0} copy(%a)
  %counted = (s32[], f32[4]{0}) while(%copy), condition=%test, body=%step, TRIPS
  %open = (s32[], f32[4]{0}) while(%counted), condition=%test, body=%step
  ROOT %either = f32[4]{0} conditional(%i, %a, %open), branch_computations={%sum, %step}
}
""".replace("TRIPS", 'backend_config={"known_trip_count":{"n":"10"}}')


def test_launches_are_counted_through_loops_and_branches():
    assert launches.count(MODULE) == (1 + 10 * 2 + (1 + 2) + 2, 2, 10 + 1 + 1)


@pytest.fixture
def unstarted(monkeypatch):
    """Four GPUs, and a JAX that has yet to open them. Gives its configuration."""
    config = dict(jax.config.values) | {"jax_platforms": None}

    def local_devices(backend=None):
        visible = config["jax_cuda_visible_devices"].replace("all", "0,1,2,3").split(",")
        return [
            SimpleNamespace(platform="gpu", id=at, local_hardware_id=int(number))
            for at, number in enumerate(visible)
        ]

    mock = SimpleNamespace(values=config, update=config.__setitem__)
    monkeypatch.setattr(jax, "config", mock)
    monkeypatch.setattr(jax, "local_devices", local_devices)
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(machine, "backends_are_initialized", lambda: False)
    monkeypatch.setattr(machine, "_opened_for", "auto")
    monkeypatch.setattr(nvidia, "has_driver", lambda: True)
    monkeypatch.setattr(nvidia, "free_bytes", lambda: FREE)
    yield config
    monkeypatch.undo()


@pytest.mark.parametrize("start", [machine.start, machine.open_devices], ids=["command", "python"])
@pytest.mark.parametrize(
    ("values", "disallowed", "visible", "order"),
    [
        ({}, [], "all", [3, 1, 2, 0]),
        ({"device": "cuda:1"}, [], "1", [1]),
        ({"ignore_devices": ["cuda:3"]}, ["cuda:0"], "1,2", [1, 2]),
        ({"device": "cuda:2"}, ["cuda"], "2", [2]),  # The run then stops before its first step.
    ],
)
def test_jax_opens_only_the_gpus_allowed_and_starts_on_the_emptiest(
    start, values, disallowed, visible, order, unstarted, monkeypatch
):
    monkeypatch.setattr(devices, "read_disallowed", lambda: disallowed)
    start(settings := Settings.parse(values))
    assert unstarted["jax_cuda_visible_devices"] == visible
    chosen = devices.choose_devices(settings)
    assert list(map(devices.name_of, chosen)) == [f"cuda:{number}" for number in order]
    assert (unstarted["jax_default_device"] or jax.local_devices()[0]) == chosen[0]
    assert "--xla_gpu_deterministic_ops=true" in os.environ["XLA_FLAGS"]


def test_training_on_the_cpu_from_python_opens_no_gpu_and_a_later_call_is_told(
    unstarted, monkeypatch
):
    class Started(Exception):
        pass

    def start_backend():
        raise Started

    monkeypatch.setattr(devices, "start_backend", start_backend)
    with pytest.raises(Started):
        train(TOY, device="cpu", deterministic=False)
    assert unstarted["jax_platforms"] == "cpu"
    assert os.environ["XLA_FLAGS"] == "--xla_gpu_deterministic_ops=false"
    monkeypatch.setattr(machine, "backends_are_initialized", lambda: True)
    with pytest.warns(JaxrlWarning, match="started JAX with device=cpu"), pytest.raises(Started):
        train(TOY)


def test_free_memory_is_the_driver_s_figure_for_the_gpu_at_that_address(monkeypatch):
    def count(number):
        number._obj.value = 3

    def device(found, number):
        found._obj.value = number

    def address(text, _, found):
        text.value = b"bus %d" % (2 - found.value)

    def handle(text, found):
        found._obj.value = 100 + int(text.value.split()[1])
        return text.value == b"bus 0"

    def memory(found, sizes):
        sizes[:] = 1000, found.value, 1000 - found.value

    driver = SimpleNamespace(
        cuInit=lambda _: 0,
        cuDeviceGetCount=count,
        cuDeviceGet=device,
        cuDeviceGetPCIBusId=address,
        nvmlInit_v2=lambda: 0,
        nvmlDeviceGetHandleByPciBusId_v2=handle,
        nvmlDeviceGetMemoryInfo=memory,
    )
    monkeypatch.setattr(nvidia, "has_driver", lambda: False)
    assert nvidia.free_bytes.__wrapped__() == ()
    monkeypatch.setattr(nvidia, "_library", lambda _: driver)
    assert nvidia.free_bytes.__wrapped__() == (102, 101, 0)


def slurm(tasks, node, local, **others):
    names = ("SLURM_STEP_TASKS_PER_NODE", "SLURM_NODEID", "SLURM_LOCALID")
    return dict(zip(names, (tasks, str(node), str(local)), strict=True)) | others


@pytest.mark.parametrize(
    ("variables", "gpus", "own"),
    [
        (slurm("1(x2)", 1, 0), 4, [0, 1, 2, 3]),
        (slurm("4(x2)", 1, 3), 4, [3]),
        (slurm("4(x2),2", 2, 1), 4, [2, 3]),
        (slurm("4", 0, 3), 1, [0]),
        (slurm("2", 0, 1, SLURM_GPUS_PER_TASK="h100:2"), 2, [0, 1]),
        (slurm("1", 0, 0, OMPI_COMM_WORLD_LOCAL_RANK="1", OMPI_COMM_WORLD_LOCAL_SIZE="2"), 2, [1]),
        (slurm("1", 0, 0, JAX_LOCAL_DEVICE_IDS="2"), 4, None),
        (slurm("1", 0, 0), 0, None),
        ({}, 4, None),
    ],
)
def test_a_node_s_gpus_are_divided_among_its_processes(variables, gpus, own, monkeypatch):
    given = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda **options: given.update(options))
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.setattr(distributed.xla_bridge, "backends_are_initialized", lambda: False)
    monkeypatch.setattr(nvidia, "free_bytes", lambda: FREE[:gpus])
    monkeypatch.setattr(os, "environ", variables)
    distributed.join("auto", None, None)
    monkeypatch.undo()
    assert "num_processes" in given
    assert given.get("local_device_ids") == own


@pytest.mark.parametrize("version", [(0, 10, 2), (0, 11, 2)])
def test_from_jax_0_11_determinism_turns_triton_s_products_off(version, monkeypatch):
    monkeypatch.setattr(jax, "__version_info__", version)
    assert placement.gpu_options(False) == {"xla_gpu_deterministic_ops": False}
    triton = {"xla_gpu_enable_triton_gemm": False} if version > (0, 11) else {}
    assert placement.gpu_options(True) == {"xla_gpu_deterministic_ops": True} | triton


def test_the_precision_is_measured_on_a_product_that_reaches_the_tensor_cores(monkeypatch):
    shapes, put = [], jax.device_put
    monkeypatch.setattr(jax, "device_put", lambda x, to: shapes.append(x.shape) or put(x, to))
    assert provenance.product_digits(jax.devices()[0], "bfloat16") == pytest.approx(3, abs=0.1)
    assert shapes == [(128, 128)]


def test_the_plugin_is_silent_without_a_driver_and_loads_only_to_compile(monkeypatch, capfd):
    noisy = "import os\nos.write(2, b'no driver')\n"
    files = {f"kernels/{name}.py": noisy for name in ("_linalg", "_prng", "_solver")}
    for name, text in (files | {"plugin.py": f"{noisy}initialize = lambda: None"}).items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(nvidia, "_PLUGIN", "plugin")
    monkeypatch.setattr(nvidia, "_KERNELS", "kernels")
    monkeypatch.setattr(nvidia, "has_driver", lambda: False)
    for platforms in (None, "cpu"):
        monkeypatch.setattr(jax, "config", SimpleNamespace(jax_platforms=platforms))
        nvidia.quiet_plugin()
        importlib.import_module("plugin").initialize()  # As JAX does.
        assert bool(sys.modules.pop("plugin", None)) == (platforms == "cpu")
    monkeypatch.undo()
    assert "kernels._solver" in sys.modules
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("flags", "installed", "message"),
    [
        ("--target h100", None, "needs --dry-run"),
        ("--dry-run --target v100", None, "should be h100 or a100, not 'v100'"),
        ("--dry-run --target h100 --coordinator auto", None, "Drop --coordinator"),
        ("--dry-run --target h100", None, "pip install '.[target]'"),
        ("--dry-run --target a100", "0.4.1", f"jax-cuda12-plugin=={jax.lib.__version__}"),
    ],
)
def test_a_target_s_faults_are_explained(flags, installed, message, monkeypatch, capfd):
    monkeypatch.setattr(cards, "_version", lambda name: installed if "12" in name else None)
    monkeypatch.setattr(machine, "start", lambda *_: None)
    code, _, error = call(capfd, "train", TOY, *flags.split())
    assert code == 2
    assert message in error


@pytest.mark.parametrize(
    ("share", "older", "message"),
    [("90%", "", "such as 0.9"), ("", "-1", "such as 0.9"), (".5", ".5", "only one of")],
)
def test_a_bad_share_of_memory_is_explained(share, older, message, monkeypatch):
    monkeypatch.setenv("XLA_CLIENT_MEM_FRACTION", share)
    monkeypatch.setenv("XLA_PYTHON_CLIENT_MEM_FRACTION", older)
    with pytest.raises(InputError, match=message):
        cards.devices_of(cards.CARDS["h100"])


def test_printing_a_preset_opens_no_gpu(monkeypatch, capfd):
    asked = []
    monkeypatch.setattr(machine, "start", lambda settings: asked.append(settings.device))
    assert call(capfd, "presets", TOY)[0] == 0
    assert asked == ["cpu"]


def test_a_platform_with_no_device_is_not_blamed_on_another_program(monkeypatch):
    monkeypatch.setattr(jax, "local_devices", Mock(side_effect=AssertionError))
    with pytest.raises(RunError, match="has none of JAX_PLATFORMS"):
        devices.start_backend()
