"""Extraction from documents: the code path that training, evaluation, the pipeline and the command line share."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any
from weakref import WeakKeyDictionary

from transformers import PreTrainedTokenizerBase

from .backend import Task, TorchBackend
from .batches import WindowBatch, WindowCollator
from .chunks import ChunkPreparer, PreparedChunk
from .decoding import WindowResult, filter_by_score, merge_windows
from .documents import ClinrelError, Document
from .findings import Roles, assemble_findings
from .prediction import BatchPredictor
from .provenance import has_scores, mark_prediction

# A chunk is large enough to fill batches with windows of similar length, and bounds the memory.
CHUNK_CHARACTERS = 100_000
CHUNK_DOCUMENTS = 2_000
ACCELERATOR_CHUNK_SCALE = 10

logger = logging.getLogger("clinrel.extraction")
_collators: WeakKeyDictionary[Any, tuple[tuple[object, ...], WindowCollator]] = WeakKeyDictionary()


def chunk_documents(documents: Iterable[Document], scale: int = 1) -> Iterator[list[Document]]:
    """Group `documents` into lists of at most about `scale` times the default chunk size."""
    chunk: list[Document] = []
    character_count = 0
    for document in documents:
        chunk.append(document)
        character_count += len(document["text"])
        if character_count >= scale * CHUNK_CHARACTERS or len(chunk) >= scale * CHUNK_DOCUMENTS:
            yield chunk
            chunk, character_count = [], 0
    if chunk:
        yield chunk


class Extractor:
    """Runs a model on documents. The arguments are those of `ClinrelModel.extract`."""

    def __init__(
        self,
        model: Any,
        *,
        tokenizer: PreTrainedTokenizerBase | None = None,
        given_entities: bool = False,
        threshold: float | None = None,
        batch_tokens: int | None = None,
        num_workers: int = 0,
    ) -> None:
        config = model.config
        if threshold is None:
            threshold = config.given_entities_threshold if given_entities else config.threshold
        if not 0 <= threshold <= 1:
            raise ClinrelError(f"`threshold` is {threshold}; it must be between 0 and 1")
        if batch_tokens is not None and batch_tokens < 1:
            raise ClinrelError(f"`batch_tokens` is {batch_tokens}; it must be 1 or more")
        if num_workers < 0:
            raise ClinrelError(f"`num_workers` is {num_workers}; it must be 0 or more")
        if config.objective == "relations" and not given_entities:
            raise ClinrelError(
                "this model was trained on relations alone and finds no entities; use `given_entities=True`"
            )
        self.model, self.given_entities, self.threshold, self.num_workers = (
            model,
            given_entities,
            threshold,
            num_workers,
        )
        self.backend: TorchBackend = getattr(model, "backend", None) or TorchBackend(model)
        self.collator = _get_collator(model, model.tokenizer if tokenizer is None else tokenizer)
        self.preparer = ChunkPreparer(self.collator, given_entities, batch_tokens or self.backend.batch_tokens)
        self.roles = Roles(**config.roles)
        self.marks_negation = self.roles.marks_negation(self.collator.schema)
        # The number of documents that consisted largely of unknown tokens.
        self.out_of_vocabulary_document_count = 0
        self.logs_document_ids = True

    def __call__(self, documents: Iterable[Document]) -> Iterator[Document]:
        """Yield the result for each of `documents`, in bounded memory."""
        chunks = chunk_documents(documents, ACCELERATOR_CHUNK_SCALE if self.backend.is_asynchronous else 1)
        return self.extract_chunks(chunks)

    def extract_chunks(self, chunks: Iterable[Sequence[Document]]) -> Iterator[Document]:
        """Yield the results for all `chunks`. On an accelerator, the work on consecutive chunks overlaps."""
        return self._run_chunks(self.preparer.prepare_chunks(iter(chunks), self.num_workers))

    def extract(self, documents: Sequence[Document]) -> list[Document]:
        """Return the results for one chunk. An invalid document raises before the model runs."""
        return list(self._run_chunks([self.preparer.prepare_chunk(documents)]))

    def finalize_document(self, document: Document, threshold: float) -> Document:
        """Apply the thresholds to `document` and assemble its findings."""
        entity_threshold = 0.0 if self.given_entities else self.model.config.entity_threshold
        document = filter_by_score(document, threshold, entity_threshold)
        if self.roles.symptom:
            document["findings"] = assemble_findings(document, self.roles, self.marks_negation)
            # `clinrel.load_model` sets this step. Remote code has no term table.
            if add_terms := getattr(self.model, "add_terms", None):
                document = add_terms(document)
        # Without a score, nothing else would distinguish the result from a person's labels.
        return document if has_scores(document) or not document["text"].strip() else mark_prediction(document)

    def _run_chunks(self, chunks: Iterable[PreparedChunk]) -> Iterator[Document]:
        predictor = BatchPredictor(self.model, self.backend, self.threshold, self.preparer.batch_tokens)
        outputs = self.backend.run_tasks(self._create_tasks(predictor, chunks))
        results: list[WindowResult] = []
        pending: Iterator[Document] = iter(())
        documents_per_batch = 0
        while (output := self._get_next_output(outputs)) is not None:
            if isinstance(output, PreparedChunk):
                yield from pending
                pending, results = self._merge_chunk(output, results), []
                documents_per_batch = len(output.documents) // max(len(output.batches), 1) + 1
            else:
                results += output
            # On an accelerator, one chunk is merged piece by piece while the device runs the next chunk's batches.
            yield from islice(pending, documents_per_batch if self.backend.is_asynchronous else None)
        yield from pending

    def _create_tasks(self, predictor: BatchPredictor, chunks: Iterable[PreparedChunk]) -> Iterator[Task[Any]]:
        """Yield a task per batch, and after a chunk's batches a task that returns the chunk."""

        def return_chunk(chunk: PreparedChunk) -> Task[PreparedChunk]:
            yield
            return chunk

        for chunk in chunks:
            yield from (self._predict_batch(predictor, batch) for batch in chunk.batches)
            yield return_chunk(chunk)

    def _get_next_output(self, outputs: Iterator[Any]) -> Any:
        """Run in evaluation mode, and restore the model's mode before the caller continues."""
        if not self.model.training:
            return next(outputs, None)
        self.model.eval()
        try:
            return next(outputs, None)
        finally:
            self.model.train()

    def _predict_batch(self, predictor: BatchPredictor, batch: WindowBatch) -> Task[list[WindowResult]]:
        """Halve the batch if the device runs out of memory."""
        row_count, length = batch.inputs["input_ids"].shape
        try:
            return (yield from predictor.predict_batch(batch))
        except RuntimeError as error:  # MPS has no exception class for this
            if "out of memory" not in str(error) or row_count == 1:
                raise
        middle = row_count // 2
        self.preparer.batch_tokens = min(self.preparer.batch_tokens, middle * length)
        results = yield from self._predict_batch(predictor, batch.select_rows(slice(middle)))
        return results + (yield from self._predict_batch(predictor, batch.select_rows(slice(middle, None))))

    def _merge_chunk(self, chunk: PreparedChunk, results: list[WindowResult]) -> Iterator[Document]:
        if chunk.out_of_vocabulary_ids and not self.out_of_vocabulary_document_count:
            logger.warning(
                "Much of %s is unknown to the model's tokenizer, so its results are unreliable. "
                "Check that the model is for this language.",
                f"document {chunk.out_of_vocabulary_ids[0]}" if self.logs_document_ids else "a document",
            )
        self.out_of_vocabulary_document_count += len(chunk.out_of_vocabulary_ids)
        for document, entries in zip(chunk.documents, chunk.windows, strict=True):
            window_results = [
                (window, WindowResult(window.mentions, {}) if row is None else results[row]) for window, row in entries
            ]
            merged = merge_windows(document, window_results, self.collator.schema, self.given_entities)
            yield self.finalize_document(merged, self.threshold)


def _get_collator(model: Any, tokenizer: PreTrainedTokenizerBase | None) -> WindowCollator:
    """Reuse the model's collator between calls: building one takes as long as decoding a sentence."""
    if tokenizer is None:
        raise ClinrelError("the model was built from a config and has no tokenizer; set `model.tokenizer`")
    key = (id(tokenizer), model.config.window_tokens, model.config.max_tokens)
    if model not in _collators or _collators[model][0] != key:
        _collators[model] = key, WindowCollator(model.config, tokenizer)
    return _collators[model][1]
