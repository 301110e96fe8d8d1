"""Extraction under `accelerate launch` or `torchrun`, on Accelerate's process group and collectives.

Rank 0 reads, broadcasts one chunk for each rank, and writes, so machines need no shared disk.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from itertools import batched

import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list, gather_object

from clinrel.inference.job import Engine, ExtractionJob
from clinrel.inference.journal import ChunkResult
from clinrel.inference.worker import Worker
from clinrel.modeling.documents import ClinrelError, Document

# One chunk can be a document of ten million characters on a slow CPU. A dead peer is detected by its closed socket.
_TIMEOUT = timedelta(days=7)


@contextmanager
def start_distributed_engine(job: ExtractionJob, sample: list[Document]) -> Iterator[Engine]:
    """Run rank 0. The other ranks must be in `run_worker`, which returns when `map_chunks` is exhausted."""
    with _join_process_group(job, sample) as worker:

        def map_chunks(chunks: Iterable[list[Document]]) -> Iterator[ChunkResult]:
            for batch in batched(chunks, PartialState().num_processes, strict=False):
                yield from _extract_on_all_ranks(worker, batch)
            _extract_on_all_ranks(worker)

        yield Engine(worker.describe_model(), map_chunks)


def run_worker(job: ExtractionJob) -> None:
    """Run any rank but 0."""
    logging.getLogger("clinrel").setLevel(logging.ERROR)
    with _join_process_group(job) as worker:
        while _extract_on_all_ranks(worker):
            pass


@contextmanager
def _join_process_group(job: ExtractionJob, sample: Iterable[Document] = ()) -> Iterator[Worker]:
    options = job.model_options
    uses_gpu = options.backend == "torch" and options.device in (None, "cuda") and torch.cuda.is_available()
    owns_group = not torch.distributed.is_initialized()
    if owns_group:
        PartialState._reset_state()  # a singleton, which a Trainer may have initialized for one process
    with _translate_communication_errors():
        state = PartialState(cpu=not uses_gpu, backend="gloo", timeout=_TIMEOUT)  # only Python objects are sent
    try:
        options = replace(options, device=str(state.device)) if uses_gpu else options
        worker = Worker(job.model, options, job.postprocessing, sample)
        with _translate_communication_errors():
            fingerprints = gather_object([worker.fingerprint])
        if any(fingerprint != worker.fingerprint for fingerprint in fingerprints):
            raise ClinrelError("the processes differ in their model or its options; use the same on each machine")
        yield worker
    finally:
        if owns_group:
            state.destroy_process_group()
            PartialState._reset_state()


def _extract_on_all_ranks(worker: Worker, chunks: Sequence[list[Document]] = ()) -> list[ChunkResult]:
    """Extract the `chunks` of rank 0, one on each rank, and return all results."""
    with _translate_communication_errors():
        [chunks] = broadcast_object_list([chunks])
    rank = PartialState().process_index
    results = [worker.extract_chunk(chunk) for chunk in chunks[rank : rank + 1]]
    with _translate_communication_errors():
        return gather_object(results)


@contextmanager
def _translate_communication_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise ClinrelError(
            "another process of this run exited or is unreachable; fix the error that it reports, and run the same "
            "command again to resume"
        ) from error
