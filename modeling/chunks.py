"""Host-side preparation: a chunk of documents is split into windows, and its distinct windows are batched."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from torch.utils.data import DataLoader, Dataset

from .batches import WindowBatch, WindowCollator
from .documents import MAX_DOCUMENT_CHARACTERS, ClinrelError, Document
from .windows import Window

# A batch ends once its padding would exceed this fraction of `batch_tokens`: about the cost of another batch.
MAX_PADDING_FRACTION = 0.05
MAX_UNKNOWN_TOKEN_FRACTION = 0.3


@dataclass
class PreparedChunk:
    documents: Sequence[Document]
    # Per document, its windows and their row indices in the concatenated batches. None: the model need not run.
    windows: list[list[tuple[Window, int | None]]]
    batches: list[WindowBatch]
    out_of_vocabulary_ids: list[str]


@dataclass
class ChunkPreparer:
    """Holds no model, so that worker processes can run it."""

    collator: WindowCollator
    given_entities: bool
    batch_tokens: int

    def prepare_chunk(self, documents: Sequence[Document]) -> PreparedChunk:
        for document in documents:
            if len(document["text"]) > MAX_DOCUMENT_CHARACTERS:
                raise ClinrelError(
                    f"document {document['id']} is over {MAX_DOCUMENT_CHARACTERS:,} characters; split it"
                )
        windows = self.collator.windows(documents, with_labels=self.given_entities)
        rows: list[int | None] = [None] * len(windows)
        distinct: list[Window] = []
        rows_by_key: dict[tuple[object, ...], int] = {}
        for index in sorted(range(len(windows)), key=lambda index: -len(windows[index].token_ids)):
            if not self.given_entities or windows[index].has_candidates(self.collator.schema):
                rows[index] = rows_by_key.setdefault(_get_input_key(windows[index]), len(distinct))
                if rows[index] == len(distinct):
                    distinct.append(windows[index])
        by_document: list[list[tuple[Window, int | None]]] = [[] for _ in documents]
        for window, row in zip(windows, rows, strict=True):
            by_document[window.document].append((window, row))
        out_of_vocabulary_ids = [
            document["id"]
            for document, entries in zip(documents, by_document, strict=True)
            if self._is_out_of_vocabulary([window for window, _ in entries])
        ]
        return PreparedChunk(documents, by_document, list(self._make_batches(distinct)), out_of_vocabulary_ids)

    def prepare_chunks(self, chunks: Iterator[Sequence[Document]], num_workers: int) -> Iterator[PreparedChunk]:
        """Prepare `chunks` in order, ahead of their use if `num_workers` is positive and there are several."""
        first_chunks = list(islice(chunks, 2 if num_workers else 0))
        chunks = chain(first_chunks, chunks)
        if len(first_chunks) < 2:
            yield from map(self.prepare_chunk, chunks)
            return
        for chunk in DataLoader(_ChunkDataset(self), batch_size=None, sampler=chunks, num_workers=num_workers):
            if isinstance(chunk, ClinrelError):
                raise chunk
            yield chunk

    def _make_batches(self, windows: list[Window]) -> Iterator[WindowBatch]:
        """`windows` are sorted from longest to shortest."""
        special_count, start = len(self.collator.prefix) + len(self.collator.suffix), 0
        while start < len(windows):
            length, end, padding = len(windows[start].token_ids), start + 1, 0
            limit = min(start + self.batch_tokens // max(length + special_count, 1), len(windows))
            while end < limit:
                padding += length - len(windows[end].token_ids)
                if padding > MAX_PADDING_FRACTION * self.batch_tokens:
                    break
                end += 1
            batch, start = windows[start:end], end
            mentions = [window.mentions for window in batch] if self.given_entities else None
            yield WindowBatch(self.collator.collate_inputs(batch), [window.owned for window in batch], mentions)

    def _is_out_of_vocabulary(self, windows: list[Window]) -> bool:
        unknown_count = sum(window.token_ids.count(self.collator.unknown_id) for window in windows)
        return unknown_count > max(MAX_UNKNOWN_TOKEN_FRACTION * sum(len(window.token_ids) for window in windows), 1)


@dataclass
class _ChunkDataset(Dataset[PreparedChunk | ClinrelError]):
    """Indexed by the chunk itself, so that the sampler streams the input to the workers."""

    preparer: ChunkPreparer

    def __getitem__(self, documents: Sequence[Document]) -> PreparedChunk | ClinrelError:
        try:
            chunk = self.preparer.prepare_chunk(documents)
        except ClinrelError as error:  # a `DataLoader` would put the traceback into the message
            return error
        # The batches hold these fields already, and the main process would spend time unpickling them.
        for window, _ in chain.from_iterable(chunk.windows):
            window.token_ids, window.word_tokens, window.shapes, window.sentence_ids = [], [], [], []
        return chunk


def _get_input_key(window: Window) -> tuple[object, ...]:
    """Windows with equal keys have equal results."""
    fields: tuple[Sequence[object], ...] = (
        window.token_ids,
        window.word_tokens,
        window.shapes,
        window.sentence_ids,
        window.mentions,
    )
    return (*map(tuple, fields), window.owned)
