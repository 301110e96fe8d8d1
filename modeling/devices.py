"""Copies between host and device that do not wait for queued CUDA kernels."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def move_to_device(values: Any, device: torch.device) -> Tensor:
    """Copy a host tensor or array to `device`. A plain `to` would synchronise the CUDA stream."""
    tensor = torch.as_tensor(values)
    return (
        tensor.contiguous().pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)
    )


def start_host_copy(tensor: Tensor) -> Callable[[], Tensor]:
    """Queue a copy of `tensor` to the host. The returned function waits for that copy, not for later kernels."""
    if not tensor.is_cuda:
        return tensor.cpu
    copy, event = tensor.to("cpu", non_blocking=True), torch.cuda.Event()
    event.record(torch.cuda.current_stream(tensor.device))

    def wait_for_copy() -> Tensor:
        event.synchronize()
        return copy

    return wait_for_copy
