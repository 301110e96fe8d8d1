"""Execution of a model's encoder and heads in torch. Other runtimes subclass `TorchBackend`."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

CPU_BATCH_TOKENS = 2_048
GPU_BATCH_TOKENS = 32_768

T = TypeVar("T")
# A coroutine that yields after it has queued work on the device, before it waits for the result.
Task = Generator[None, None, T]


class TorchBackend:
    def __init__(self, model: Any) -> None:
        self.model = model
        # Offloaded weights are on the meta device, and accelerate's hooks then move the inputs.
        self.device: torch.device = torch.device("cpu") if model.device.type == "meta" else model.device
        self.is_asynchronous = self.device.type != "cpu"
        self.batch_tokens = GPU_BATCH_TOKENS if self.is_asynchronous else CPU_BATCH_TOKENS

    def encode_tokens(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """Return the token states [B, T, H]."""
        return self.model.encode(input_ids, attention_mask)

    def run_stage(self, name: str, *inputs: Any) -> Any:
        """Call the model's method `name`, which maps tensors to tensors."""
        return getattr(self.model, name)(*inputs)

    def run_tasks(self, tasks: Iterable[Task[T]]) -> Iterator[T]:
        """Yield the results of `tasks` in order.

        On an accelerator, each new task queues its encoder pass before the older tasks take one step each, so the
        host decodes earlier batches while the device runs.
        """
        if not self.is_asynchronous:
            yield from map(finish_task, tasks)
            return
        active: deque[_ActiveTask[T]] = deque()
        tasks = iter(tasks)
        while (task := next(tasks, None)) is not None or active:
            if task is not None:
                active.append(_ActiveTask(task))
            for entry in reversed(active):
                entry.run_step()
            while active and active[0].is_done:
                yield active.popleft().result


@dataclass
class _ActiveTask(Generic[T]):
    task: Task[T]
    is_done: bool = False
    result: Any = None

    def run_step(self) -> None:
        if not self.is_done:
            try:
                next(self.task)
            except StopIteration as stop:
                self.is_done, self.result = True, stop.value


def finish_task(task: Task[T]) -> T:
    """Run `task` to its end and return its result."""
    entry = _ActiveTask(task)
    while not entry.is_done:
        entry.run_step()
    return entry.result
