"""The description of one extraction, and the interface of the engines that run it."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, NamedTuple

from clinrel.inference.destinations import OutputOptions
from clinrel.inference.inputs import ExtractionInput
from clinrel.inference.journal import ChunkResult
from clinrel.inference.options import ModelOptions
from clinrel.inference.postprocessing import PostprocessingOptions
from clinrel.modeling.documents import ClinrelError, Document
from clinrel.modeling.schema import Schema
from clinrel.utils.paths import StrPath

ENGINES = ("local", "ray")


@dataclass(frozen=True)
class ExtractionJob:
    model: StrPath
    input: ExtractionInput
    output: OutputOptions
    model_options: ModelOptions
    postprocessing: PostprocessingOptions
    engine: str = "local"
    workers: int | None = None

    def __post_init__(self) -> None:
        if self.engine not in ENGINES:
            raise ClinrelError(f"`engine` is {self.engine}; it must be one of {', '.join(ENGINES)}")
        if self.engine != "ray":
            if self.workers is not None:
                raise ClinrelError('`workers` is the number of Ray workers; set `engine="ray"`, or omit it')
        elif self.workers is not None and self.workers < 1:
            raise ClinrelError(f"`workers` is {self.workers}; it must be at least 1")
        elif get_launcher_ranks()[1] > 1:
            raise ClinrelError('`engine="ray"` starts its own workers; run it without a launcher')
        elif (self.model_options.device or "").startswith("cuda:"):
            raise ClinrelError('Ray assigns the GPUs; set `device="cuda"`, and select them with CUDA_VISIBLE_DEVICES')
        elif not find_spec("ray"):
            raise ClinrelError('`engine="ray"` requires Ray; install the extra: pip install "clinrel[ray]"')


class WorkerDescription(NamedTuple):
    """What the coordinator needs to know about a model that may be loaded in another process."""

    fingerprint: dict[str, Any]
    schema: Schema
    has_findings: bool


class Engine(NamedTuple):
    """Started workers. `map_chunks` reads its argument lazily, and yields the results in order."""

    description: WorkerDescription
    map_chunks: Callable[[Iterable[list[Document]]], Iterator[ChunkResult]]


def get_launcher_ranks() -> tuple[int, int]:
    """Return this process's rank and the world size, as `accelerate launch` and `torchrun` set them."""
    if "MASTER_ADDR" not in os.environ:  # without a rendezvous address, the other variables are not a launcher's
        return 0, 1
    return int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
