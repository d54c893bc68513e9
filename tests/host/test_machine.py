"""Reading the GPU and the machine, from a scripted NVML and scripted system files."""

import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pynvml
import pytest

from watchd.config.project import Project
from watchd.config.settings import MachineSettings, Settings
from watchd.errors import BadInput
from watchd.host import diagnosis
from watchd.host.environment import build_variables
from watchd.host.gpu import find_gpu, wait_until_idle
from watchd.host.interpreters import Interpreter
from watchd.records.builds import Source


def scripted_gpu(monkeypatch, device, loads=(0,), throttles=0, processes=0):
    """Two cards. It has only queries, so a call that changed a setting would fail."""
    loads = list(loads)

    def unsupported(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    nvml = SimpleNamespace(
        NVMLError=pynvml.NVMLError,
        NVML_CLOCK_SM=1,
        NVML_CLOCK_MEM=2,
        NVML_TEMPERATURE_GPU=0,
        nvmlInit=lambda: None,
        nvmlSystemGetDriverVersion=lambda: "580",
        nvmlDeviceGetCount=lambda: 2,
        nvmlDeviceGetHandleByIndex=lambda index: index,
        nvmlDeviceGetUUID=lambda handle: f"GPU-{handle}",
        nvmlDeviceGetName=lambda _: "H200",
        nvmlDeviceGetClockInfo=lambda _, clock: 1000 * clock,
        nvmlDeviceGetMaxClockInfo=lambda *_: 3201,
        nvmlDeviceGetMemoryBusWidth=lambda _: 6016,
        nvmlDeviceGetTemperature=unsupported,
        nvmlDeviceGetCurrentClocksThrottleReasons=lambda _: throttles,
        nvmlDeviceGetComputeRunningProcesses=lambda _: [None] * processes,
        nvmlDeviceGetUtilizationRates=lambda _: SimpleNamespace(gpu=loads.pop(0) if len(loads) > 1 else loads[0]),
    )
    monkeypatch.setattr("watchd.host.gpu.pynvml", nvml)
    return find_gpu(device)


@pytest.fixture(autouse=True)
def all_cards_visible(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def test_the_device_setting_counts_among_visible_cards(monkeypatch):
    assert scripted_gpu(monkeypatch, 1).visible == "GPU-1"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert scripted_gpu(monkeypatch, 0).visible == "GPU-1"
    with pytest.raises(BadInput, match=r"measure\.device is 1"):
        scripted_gpu(monkeypatch, 1)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert scripted_gpu(monkeypatch, 0) is None


def test_a_reading_names_distress_and_strangers_but_not_the_power_cap(monkeypatch):
    gpu = scripted_gpu(monkeypatch, 0, throttles=0x24, processes=3)
    reading = gpu.reading(ours=2)
    assert (reading.sm_mhz, reading.celsius, reading.throttled, reading.others) == (1000, None, "thermal slowdown", 1)
    assert gpu.bandwidth() == pytest.approx(4.81e12, rel=1e-3)
    assert [one.subject for one in diagnosis.the_gpu(gpu) if one.state == "noisy"] == ["GPU throttling", "GPU load"]
    assert scripted_gpu(monkeypatch, 0, throttles=0x04).reading(0).throttled is None


def test_a_busy_gpu_is_waited_for_but_not_for_ever(monkeypatch):
    said = []
    assert wait_until_idle(scripted_gpu(monkeypatch, 0, loads=(90, 90, 0)), 60, said.append, lambda: None)
    assert len(said) == 2
    assert not wait_until_idle(scripted_gpu(monkeypatch, 0, loads=(90,)), 0, said.append, lambda: None)


def test_doctor_names_noisy_settings(tmp_path):
    files = {"cpu0/cpufreq/scaling_governor": "powersave", "intel_pstate/no_turbo": "0", "smt/active": "0"}
    files = {f"sys/devices/system/cpu/{name}": text for name, text in files.items()} | {
        "sys/fs/cgroup/cpu.max": "50000 100000"
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    noisy = {one.subject for one in diagnosis.system_settings(tmp_path) if one.state == "noisy"}
    assert noisy - {"address layout"} == {"CPU governor", "turbo", "CPU quota"}


def test_another_machine_is_told_to_install_for_its_own_python(tmp_path, monkeypatch):
    bare = Interpreter(Path(sys.executable), "3.11.7", {})
    monkeypatch.setattr(diagnosis, "interpreter", lambda *_: bare)
    project = Project(tmp_path, Settings(machine=(MachineSettings("desk", "local"),)))
    here = project.machine("desk")
    there = replace(here, bundled=True)
    assert next(diagnosis.frameworks(project, here)).advice.endswith('install watchd\'s "torch" extra')
    assert next(diagnosis.frameworks(project, there)).advice.endswith(f"install it for {bare.path}")
    contexts = (SimpleNamespace(project=project, machine=machine, gpu=None) for machine in (here, there))
    variables = (build_variables(context, Source(""), bare.path, tmp_path) for context in contexts)
    assert [one.get("WATCHD_PACKAGES_FROM") for one in variables] == [None, str(bare.path)]
