"""Threads for a case, and GPUs for a worker."""

import pytest

from tests.host.test_machine import scripted_gpu
from tests.support import needs, run_here
from watchd import Study
from watchd.errors import BadInput
from watchd.host.gpu import rocm_choice
from watchd.report.terminal import run_report
from watchd.worker import resources


@needs("torch")
def test_each_case_gets_its_threads_and_the_report_says_so(project):
    project.write(
        "studies/s.py",
        """
        import ctypes, os, re, numpy, torch
        from watchd import Study

        study = Study({"n": [2, 1]}, threads=lambda n: n, timed=False)
        BLAS = ctypes.CDLL(re.search(r"/.*numpy.libs/libscipy_openblas.*", open("/proc/self/maps").read())[0])

        @study.variant(check=lambda counts, n: counts == [n] * 3)
        def counts():
            blas = BLAS.scipy_openblas_get_num_threads64_()
            return [torch.get_num_threads(), blas, int(os.environ["OMP_NUM_THREADS"])]
        """,
    )
    project.write("studies/t.py", "import watchd\nstudy = watchd.Study(devices=64)\nstudy.variant(id)")
    report = run_here(project)
    assert [(one.threads, one.outputs.verdict) for one in report.results[:2]] == [(2, "new"), (1, "new")]
    assert (report.results[2].status, report.results[2].reason[:20]) == ("skipped", "needs 64 CUDA GPU(s)")
    text = "\n".join(line.plain for line in run_report(report))
    assert "2 threads" in text
    assert "1 thread" in text


def test_a_study_sees_its_own_card_first(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    gpu = scripted_gpu(monkeypatch, 1)
    monkeypatch.setenv("WATCHD_GPUS", " ".join((gpu.visible, *gpu.others)))
    seen = [resources.variables_of(Study(devices=count)).get("CUDA_VISIBLE_DEVICES") for count in (None, 0, 1, 2)]
    assert seen == [None, "", "GPU-1", "GPU-1,GPU-0"]
    assert resources.too_few_devices(Study(devices=3)) == "needs 3 CUDA GPU(s), and this machine offers 2"


def test_visible_devices_are_read_as_cuda_reads_them(monkeypatch):
    for listed, expected in (("1,7,0", ("GPU-1",)), ("GPU-1, 0", ("GPU-1", "GPU-0")), ("-1,0", None), ("GPU-", None)):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
        gpu = scripted_gpu(monkeypatch, 0)
        assert (gpu and (gpu.visible, *gpu.others)) == expected


def test_the_device_setting_chooses_an_amd_card_too():
    assert [rocm_choice(0, {}), rocm_choice(2, {})] == [{}, {"HIP_VISIBLE_DEVICES": "2"}]
    assert rocm_choice(1, {"HIP_VISIBLE_DEVICES": "4,6"}) == {"HIP_VISIBLE_DEVICES": "6"}
    with pytest.raises(BadInput, match="names 1 GPU"):
        rocm_choice(1, {"HIP_VISIBLE_DEVICES": "4"})
