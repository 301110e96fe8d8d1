"""The ONNX Runtime backend: an int8 encoder and float32 heads, on the CPU."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from clinrel.backends.stages import flatten_inputs
from clinrel.modeling.backend import Task, TorchBackend, finish_task
from clinrel.modeling.documents import ClinrelError

# Small batches have little padding, and their activations stay in the CPU's cache.
BATCH_TOKENS = 512
# More concurrent batches would contend for the GIL while they decode.
MAX_CONCURRENT_BATCHES = 4


class OnnxBackend(TorchBackend):
    """Runs the graph `encoder_path`, and the graph in `stage_paths` for each stage of `model`."""

    def __init__(self, model: Any, encoder_path: Path, stage_paths: Mapping[str, Path]) -> None:
        super().__init__(model)
        self.encoder_path, self.stage_paths, self.batch_tokens = encoder_path, stage_paths, BATCH_TOKENS
        self.thread_count = torch.get_num_threads()
        self.__setstate__({})

    def __getstate__(self) -> dict[str, Any]:
        """Sessions cannot be pickled or copied. They are created again on first use."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._sessions: dict[tuple[Path, int], Any] = {}
        self._lock, self._thread_state = threading.Lock(), threading.local()

    def open_sessions(self) -> None:
        """Load the graphs now, so that a damaged file is reported before any document is read."""
        self._get_session(self.encoder_path, self.thread_count)
        for path in self.stage_paths.values():
            self._get_session(path, 1)

    def encode_tokens(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        session = self._get_session(self.encoder_path, getattr(self._thread_state, "thread_count", self.thread_count))
        inputs = {"input_ids": input_ids.numpy(), "attention_mask": attention_mask.numpy()}
        return torch.from_numpy(session.run(None, inputs)[0])

    def run_stage(self, name: str, *inputs: Any) -> Any:
        feed = {f"input_{index}": tensor.numpy() for index, tensor in enumerate(flatten_inputs(inputs))}
        outputs = tuple(map(torch.from_numpy, self._get_session(self.stage_paths[name], 1).run(None, feed)))
        return outputs if len(outputs) > 1 else outputs[0]

    def run_tasks[T](self, tasks: Iterable[Task[T]]) -> Iterator[T]:
        """Run whole batches in parallel if there are enough: that scales better than splitting each operator."""
        worker_count, tasks = min(self.thread_count, MAX_CONCURRENT_BATCHES), iter(tasks)
        first_tasks = list(islice(tasks, worker_count + 2))
        if worker_count == 1 or len(first_tasks) < worker_count + 2:
            yield from map(finish_task, chain(first_tasks, tasks))
            return

        def limit_threads() -> None:
            # The workers share one session, whose pool has the remaining threads.
            self._thread_state.thread_count = self.thread_count - worker_count + 1

        with ThreadPoolExecutor(worker_count, initializer=limit_threads) as executor:
            yield from executor.map(finish_task, chain(first_tasks, tasks), buffersize=4 * worker_count)

    def _get_session(self, path: Path, thread_count: int) -> Any:
        with self._lock:
            if (path, thread_count) not in self._sessions:
                self._sessions[path, thread_count] = _open_session(path, thread_count, path != self.encoder_path)
            return self._sessions[path, thread_count]


def _open_session(path: Path, thread_count: int, optimize: bool) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = thread_count, 3
    # Threads that spin between runs would take cores from decoding.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Higher levels add SkipLayerNormalization, which is several times slower than its parts.
    levels = onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_BASIC if optimize else levels.ORT_DISABLE_ALL
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's exceptions have no public base class
        raise ClinrelError(f"{path} is damaged or too new for this onnxruntime; delete it and run again") from error
