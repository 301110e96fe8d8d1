"""A loaded model that extracts chunks of documents. An invalid document is rejected without failing its chunk."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import batched, islice
from typing import Any

from clinrel.backends.precision import convert_encoder
from clinrel.inference.inputs import summarize_documents
from clinrel.inference.job import WorkerDescription
from clinrel.inference.journal import ChunkResult, format_settings
from clinrel.inference.loading import load_model
from clinrel.inference.options import ModelOptions
from clinrel.inference.postprocessing import PostprocessingOptions, Postprocessor
from clinrel.modeling.documents import ClinrelError, Document
from clinrel.modeling.extraction import ACCELERATOR_CHUNK_SCALE, Extractor
from clinrel.utils.hashing import compute_digest, hash_weights
from clinrel.utils.paths import StrPath


def load_extractor(name: StrPath, options: ModelOptions, sample: Iterable[Document] = ()) -> Extractor:
    """Load the model `name` as `options` describe. Half precision is compared with float32 on `sample`."""
    model = load_model(name, options.device, options.trust_remote_code, options.backend)
    convert_encoder(model, options.dtype, sample)
    return Extractor(
        model,
        given_entities=options.given_entities,
        threshold=options.threshold,
        batch_tokens=options.batch_tokens,
    )


class Worker:
    """The model `name`, and the steps that follow it."""

    def __init__(
        self,
        name: StrPath,
        options: ModelOptions,
        postprocessing: PostprocessingOptions,
        sample: Iterable[Document] = (),
    ) -> None:
        self.options = options
        self.postprocessor = Postprocessor(postprocessing)
        self.extractor = load_extractor(name, options, sample)

    @cached_property
    def fingerprint(self) -> dict[str, Any]:
        """Everything that the result of a chunk depends on."""
        model = self.extractor.model
        parts = [hash_weights(model), model.config.to_json_string(), model.tokenizer.backend_tokenizer.to_str()]
        names = ["given_entities", "threshold", "backend", "dtype"]
        if (self.options.backend, self.options.dtype) != ("torch", "float32"):  # rounding then depends on the batch
            names.append("batch_tokens")
        settings = format_settings(**{name: getattr(self.options, name) for name in names})
        return {"the model": compute_digest(parts)} | settings | format_settings(**self.postprocessor.fingerprint)

    def describe_model(self, with_fingerprint: bool = True) -> WorkerDescription:
        """The fingerprint is optional because it hashes every weight."""
        fingerprint = self.fingerprint if with_fingerprint else {}
        return WorkerDescription(fingerprint, self.extractor.collator.schema, bool(self.extractor.roles.symptom))

    def extract_documents(self, documents: Sequence[Document]) -> list[Document]:
        """Return `documents` with their predictions, in order. Raise if any is invalid."""
        return self.postprocessor(self.extractor.extract(documents))

    def extract_chunk(self, chunk: Sequence[Document]) -> ChunkResult:
        """Return the documents of `chunk` with their predictions, in order, and the rejects."""
        rejects: list[tuple[str, str]] = []

        def extract_valid(documents: Sequence[Document]) -> list[Document]:
            # The extractor validates documents before it runs the model, so bisection is cheap.
            try:
                return self.extract_documents(documents)
            except ClinrelError as error:
                if len(documents) == 1:
                    location = f"document {documents[0]['id']}"
                    rejects.append((location, str(error).removeprefix(location).lstrip(": ")))
                    return []
            middle = len(documents) // 2
            return extract_valid(documents[:middle]) + extract_valid(documents[middle:])

        count_before = self.extractor.out_of_vocabulary_document_count
        return self._create_result(chunk, extract_valid(chunk), rejects, count_before)

    def extract_chunks(self, chunks: Iterable[Sequence[Document]]) -> Iterator[ChunkResult]:
        """Yield `extract_chunk` of each chunk. An accelerator runs one while the host tokenizes or merges another."""
        if not self.extractor.backend.is_asynchronous:
            yield from map(self.extract_chunk, chunks)
            return
        for group in batched(chunks, ACCELERATOR_CHUNK_SCALE, strict=False):
            remaining, predictions = deque(group), self.extractor.extract_chunks(group)
            with suppress(ClinrelError):  # `extract_chunk` then finds the invalid document
                while remaining:
                    count_before = self.extractor.out_of_vocabulary_document_count
                    documents = self.postprocessor(list(islice(predictions, len(remaining[0]))))
                    yield self._create_result(remaining.popleft(), documents, [], count_before)
            yield from map(self.extract_chunk, remaining)

    def _create_result(
        self, chunk: Sequence[Document], documents: list[Document], rejects: list[tuple[str, str]], count_before: int
    ) -> ChunkResult:
        """`count_before` is the extractor's `out_of_vocabulary_document_count` before `chunk`."""
        return {
            "input": summarize_documents(chunk).digest,
            "documents": documents,
            "rejects": rejects,
            "foreign": self.extractor.out_of_vocabulary_document_count - count_before,
        }
