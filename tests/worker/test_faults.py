"""Which failures count as running out of memory."""

import errno
import os

import pytest

from watchd.worker.commands.launching import launch
from watchd.worker.faults import Refusal, lacked_memory


class OutOfMemoryError(RuntimeError):
    """As PyTorch and CuPy name theirs."""


@pytest.mark.parametrize(
    ("error", "lacked"),
    [
        (MemoryError(), True),
        (OutOfMemoryError("tried to allocate 2 GiB"), True),
        (OSError(errno.ENOMEM, "Cannot allocate memory"), True),
        (RuntimeError("RESOURCE_EXHAUSTED: while allocating 8 bytes"), True),
        (RuntimeError("Triton Error [CUDA]: out of memory"), True),
        (RuntimeError("an illegal memory access"), False),
        (KeyError("out of memory"), False),
        (FileNotFoundError(errno.ENOENT, "No such file", "memoryerror.txt"), False),
        (Refusal("f() asks for 'outofmemory'"), False),
    ],
)
def test_an_exception_tells_whether_memory_ran_out(error, lacked):
    assert lacked_memory(error) is lacked


@pytest.mark.parametrize(
    ("script", "lacked"),
    [("kill -9 $$", True), ("echo CUDA out of memory; exit 1", True), ("exit 1 # out of memory", False)],
)
def test_so_does_the_end_of_a_command_also_when_its_refusal_is_reworded(tmp_path, script, lacked):
    with pytest.raises(Refusal) as raised:
        try:
            launch(["sh", "-c", script], tmp_path, os.environ, echo=False)
        except Refusal as refusal:
            raise Refusal(f"`{script}` {refusal}") from None
    assert lacked_memory(raised.value) is lacked
