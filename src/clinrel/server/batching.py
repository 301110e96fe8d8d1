"""Dynamic batching: the requests that arrive while the model is busy form its next batch."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from itertools import islice

from clinrel.modeling.documents import Document

# Smaller than a chunk of `extract`, because every request in a batch waits for all of it.
MAX_BATCH_CHARACTERS = 50_000
# The clients of a batch usually send again at once. The next batch waits for them, up to this fraction of the
# previous batch's duration, and never longer than MAX_DELAY_SECONDS. A single client is never delayed.
DELAY_FRACTION = 0.2
MAX_DELAY_SECONDS = 0.05

type Outcome = list[Document] | Exception


class QueueFullError(Exception):
    """The queue holds `max_queue_size` requests."""


@dataclass
class _QueuedRequest:
    documents: list[Document]
    is_disconnected: Callable[[], Awaitable[bool]]
    outcome: asyncio.Future[Outcome]


class RequestBatcher:
    """Calls `extract`, which returns one document for each that it is given, on one thread beside the event loop."""

    def __init__(self, extract: Callable[[list[Document]], list[Document]], max_queue_size: int) -> None:
        self._extract, self._max_queue_size = extract, max_queue_size
        self._queue: deque[_QueuedRequest] = deque()
        self._arrival = asyncio.Event()

    @property
    def queue_size(self) -> int:
        return len(self._queue)

    @asynccontextmanager
    async def run_in_background(self) -> AsyncIterator[None]:
        with ThreadPoolExecutor(1, "clinrel-model") as executor:
            task = asyncio.create_task(self._process_queue(executor))
            try:
                yield
            finally:
                task.cancel()

    async def submit_request(
        self, documents: list[Document], is_disconnected: Callable[[], Awaitable[bool]]
    ) -> list[Document]:
        """Return the predictions for `documents`, or raise what `extract` raises for them alone."""
        if len(self._queue) >= self._max_queue_size:
            raise QueueFullError
        request = _QueuedRequest(documents, is_disconnected, asyncio.get_running_loop().create_future())
        self._queue.append(request)
        self._arrival.set()
        outcome = await request.outcome
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def _process_queue(self, executor: ThreadPoolExecutor) -> None:
        while True:
            await self._wait_for_requests(1)
            batch = await self._take_batch()
            if not batch:
                continue
            start = time.monotonic()
            outcomes = await asyncio.wrap_future(executor.submit(self._extract_batch, batch))
            for request, outcome in zip(batch, outcomes, strict=True):
                if not request.outcome.cancelled():
                    request.outcome.set_result(outcome)
            # Waiting for every client would idle the model for no gain if the queue already fills a batch.
            if sum(map(_count_characters, self._queue)) < MAX_BATCH_CHARACTERS:
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(DELAY_FRACTION * (time.monotonic() - start), MAX_DELAY_SECONDS)):
                        await self._wait_for_requests(min(len(self._queue) + len(batch), self._max_queue_size))

    async def _wait_for_requests(self, request_count: int) -> None:
        while len(self._queue) < request_count:
            self._arrival.clear()
            await self._arrival.wait()

    async def _take_batch(self) -> list[_QueuedRequest]:
        batch: list[_QueuedRequest] = []
        character_count = 0
        while self._queue:
            character_count += _count_characters(self._queue[0])
            if batch and character_count > MAX_BATCH_CHARACTERS:
                break
            request = self._queue.popleft()
            if not await request.is_disconnected():
                batch.append(request)
            elif not request.outcome.cancelled():
                request.outcome.set_result(ConnectionAbortedError())
        return batch

    def _extract_batch(self, batch: list[_QueuedRequest]) -> list[Outcome]:
        """Bisect a failing `batch`, so that an exception reaches only the request that causes it."""
        try:
            documents = iter(self._extract([document for request in batch for document in request.documents]))
            return [list(islice(documents, len(request.documents))) for request in batch]
        except Exception as error:  # noqa: BLE001 (`submit_request` raises it)
            if len(batch) == 1:
                return [error]
        middle = len(batch) // 2
        return self._extract_batch(batch[:middle]) + self._extract_batch(batch[middle:])


def _count_characters(request: _QueuedRequest) -> int:
    return sum(len(document["text"]) for document in request.documents)
