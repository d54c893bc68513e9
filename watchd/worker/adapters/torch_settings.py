"""PyTorch's global settings."""

from functools import partial
from typing import Any

import torch

from watchd.worker.adapters import Setting

_BACKENDS = (
    "cudnn.enabled",
    "cudnn.benchmark",
    "cudnn.deterministic",
    "cudnn.allow_tf32",
    "mkldnn.enabled",
    "cuda.matmul.allow_fp16_reduced_precision_reduction",
    "cuda.matmul.allow_bf16_reduced_precision_reduction",
    "cuda.matmul.allow_fp16_accumulation",
)
_PRECISIONS = ("cuda.matmul", "cudnn.conv", "cudnn.rnn", "mkldnn.matmul", "mkldnn.conv", "mkldnn.rnn")


def settings() -> dict[str, Setting]:
    """A setting that moves others comes before them."""
    own = {
        "default dtype": Setting(torch.get_default_dtype, torch.set_default_dtype),
        "default device": Setting(_default_device, torch.set_default_device),
        "grad mode": Setting(torch.is_grad_enabled, torch.set_grad_enabled),
        "anomaly detection": Setting(torch.is_anomaly_enabled, torch.set_anomaly_enabled),
        "thread count": Setting(torch.get_num_threads, torch.set_num_threads),
        "deterministic algorithms": Setting(
            torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms
        ),
        "float32 matmul precision": Setting(torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    }
    for device in ("cpu", "cuda", "xpu", "mps"):
        get, put = partial(torch.is_autocast_enabled, device), partial(torch.set_autocast_enabled, device)
        own[f"autocast on {device}"] = Setting(get, put)
        get, put = partial(torch.get_autocast_dtype, device), partial(torch.set_autocast_dtype, device)
        own[f"autocast dtype on {device}"] = Setting(get, put)
    for kernel in ("flash", "mem_efficient", "math", "cudnn"):
        names = f"{kernel}_sdp_enabled", f"enable_{kernel}_sdp"
        own[f"{kernel} attention"] = Setting(*(getattr(torch.backends.cuda, name) for name in names))
    found = {f"PyTorch's {name}": setting for name, setting in own.items()}
    for path in (*_BACKENDS, *(f"{operator}.fp32_precision" for operator in _PRECISIONS)):
        *parents, name = path.split(".")
        holder = torch.backends
        for parent in parents:
            holder = getattr(holder, parent, None)
        found[f"torch.backends.{path}"] = Setting(partial(_flag, holder, name), partial(setattr, holder, name))
    return found


def _default_device() -> Any:
    """`get_default_device` may make a tensor there."""
    return getattr(getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None), "device", torch.device("cpu"))


def _flag(holder: Any, name: str) -> Any:
    """A precision that was never set reads "none", and "ieee" once it has been changed and put back."""
    value = getattr(holder, name)
    return "ieee" if value == "none" else value
