"""Extraction on Ray actors. Ray restarts an actor that dies, and resubmits its chunks."""

import logging
import pickle
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util import ActorPool

from clinrel.inference.job import Engine, ExtractionJob, WorkerDescription
from clinrel.inference.journal import ChunkResult
from clinrel.inference.ray_cluster import connect_to_ray
from clinrel.modeling.documents import ClinrelError, Document
from clinrel.utils.errors import get_first_line

logger = logging.getLogger(__name__)

MAX_CHUNK_RETRIES = 3
# With a second chunk queued, an actor does not idle while the driver writes a result.
CHUNKS_PER_ACTOR = 2
# torch, a base-size encoder and a batch. This only limits the default number of workers.
WORKER_MEMORY_BYTES = 1_500_000_000


class ExtractionActor:
    """Loads its `Worker` from `arguments`, the pickled constructor arguments, on the first call after any start.

    Its methods return errors instead of raising them, because Ray logs and stores the message of an exception.
    """

    def __init__(self) -> None:
        self._worker: Any = None

    def describe_worker(
        self, arguments: bytes, sample: list[Document]
    ) -> tuple[WorkerDescription, list[tuple[int, str]]] | ClinrelError:
        """Load the model, and return its description with the levels and messages that loading logged."""
        handler, package_logger = BufferingHandler(sys.maxsize), logging.getLogger("clinrel")
        package_logger.setLevel(logging.INFO)
        package_logger.addHandler(handler)
        try:
            description = self._load_worker(arguments, sample).describe_model()
        except Exception as error:  # noqa: BLE001
            return _sanitize_error(error)
        finally:
            package_logger.removeHandler(handler)
        return description, [(record.levelno, record.getMessage()) for record in handler.buffer]

    def extract_chunk(
        self, arguments: bytes, chunk: list[Document], fingerprint: dict[str, Any]
    ) -> ChunkResult | ClinrelError:
        try:
            worker = self._load_worker(arguments)
            if worker.fingerprint != fingerprint:
                return ClinrelError("the Ray workers differ in their model or its files; use the same on each node")
            return worker.extract_chunk(chunk)
        except Exception as error:  # noqa: BLE001
            return _sanitize_error(error)

    def _load_worker(self, arguments: bytes, sample: Iterable[Document] = ()) -> Any:
        if self._worker is None:
            from clinrel.inference.worker import Worker  # slow, and the driver does not need it

            model, options, postprocessing = pickle.loads(arguments)
            self._worker = Worker(model, options, postprocessing, sample)
        return self._worker


@contextmanager
def start_ray_engine(job: ExtractionJob, sample: list[Document], chunk_count: int | None = None) -> Iterator[Engine]:
    """Start the actors of `job`: no more than `chunk_count`, if that is known."""
    with connect_to_ray(job.workers or 1), _translate_ray_errors():
        worker_count, gpu_count = _plan_workers(job, chunk_count)
        # Actors on other nodes have another working directory.
        model = str(Path(job.model).resolve() if Path(job.model).is_dir() else job.model)
        actor_class: Any = ray.remote(
            num_cpus=1, num_gpus=gpu_count, max_restarts=-1, max_task_retries=MAX_CHUNK_RETRIES
        )(ExtractionActor)
        # Ray cannot restart an actor with large constructor arguments, such as a linker's examples.
        arguments = ray.put(pickle.dumps((model, job.model_options, job.postprocessing)))
        actors = [actor_class.remote() for _ in range(worker_count)]
        try:
            reply = actors[0].describe_worker.remote(arguments, sample)
            for actor in actors[1:]:  # they load concurrently, and report any error with their first chunk
                actor.describe_worker.remote(arguments, [])
            description, log_records = _unwrap_reply(ray.get(reply))
            for level, message in log_records:
                logger.log(level, "%s", message)
            yield Engine(description, lambda chunks: _map_chunks(actors, arguments, chunks, description.fingerprint))
        finally:
            for actor in actors:
                ray.kill(actor)


def _plan_workers(job: ExtractionJob, chunk_count: int | None) -> tuple[int, int]:
    """Return the number of actors, and the number of GPUs for each."""
    resources, options = ray.available_resources(), job.model_options
    uses_gpu = options.device.startswith("cuda") if options.device else ray.cluster_resources().get("GPU")
    gpu_count = int(options.backend == "torch" and bool(uses_gpu))
    capacity = int(min(resources.get(name, 0) for name in ("CPU", "GPU")[: 1 + gpu_count]))
    worker_count = job.workers or min(capacity, max(int(resources.get("memory", 0)) // WORKER_MEMORY_BYTES, 1))
    if not worker_count:
        raise ClinrelError(f"Ray has no free {'GPU' if gpu_count else 'CPU'}; set `workers` to wait for resources")
    worker_count = min(worker_count, chunk_count or worker_count)
    if worker_count > capacity:
        logger.warning("Ray has resources for %d of %d workers; waiting for more", capacity, worker_count)
    logger.info("Ray workers: %d, with one %s each", worker_count, "GPU" if gpu_count else "CPU")
    return worker_count, gpu_count


def _map_chunks(
    actors: list[Any], arguments: object, chunks: Iterable[list[Document]], fingerprint: dict[str, Any]
) -> Iterator[ChunkResult]:
    """Yield the results in order. `ActorPool.map` would read all of `chunks` into memory."""
    pool = ActorPool(actors * CHUNKS_PER_ACTOR)
    for chunk in chunks:
        if not pool.has_free():
            yield _unwrap_reply(pool.get_next())
        pool.submit(lambda actor, documents: actor.extract_chunk.remote(arguments, documents, fingerprint), chunk)
    while pool.has_next():
        yield _unwrap_reply(pool.get_next())


def _unwrap_reply[Reply](reply: Reply | ClinrelError) -> Reply:
    if isinstance(reply, ClinrelError):
        raise reply
    return reply


def _sanitize_error(error: Exception) -> ClinrelError:
    """Keep a message only if it cannot quote a document."""
    if isinstance(error, ClinrelError | OSError):
        return ClinrelError(f"on a Ray worker: {error}")
    frames = "".join(traceback.format_tb(error.__traceback__))
    return ClinrelError(f"a Ray worker failed with {type(error).__name__}:\n{frames}")


@contextmanager
def _translate_ray_errors() -> Iterator[None]:
    try:
        yield
    except RayError as error:
        raise ClinrelError(
            f"a Ray worker failed repeatedly ({get_first_line(error)}); check that every node has clinrel and enough "
            "memory, and run the same command again to resume"
        ) from error
