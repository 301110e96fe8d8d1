"""The models' `extract` method."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any, Protocol, overload

from transformers import PreTrainedTokenizerBase

from .backend import TorchBackend
from .documents import ClinrelError, Document
from .extraction import Extractor
from .inputs import is_single_input, iter_documents, parse_input

logger = logging.getLogger("clinrel.pipeline")

Input = str | Mapping[str, Any]


class InputCollection(Protocol):
    """A list, a dataset, a Series or a DataFrame."""

    def __len__(self) -> int: ...


class ExtractionMixin:
    config: Any
    # Set by `load_model(backend="onnx")`. By default the model's torch modules run.
    backend: TorchBackend | None = None

    @overload
    def extract(self, inputs: Input, **options: Any) -> Document: ...
    @overload
    def extract(self, inputs: InputCollection, **options: Any) -> list[Document]: ...
    @overload
    def extract(self, inputs: Iterable[Input | None], **options: Any) -> Iterator[Document]: ...

    def extract(
        self,
        inputs: Any,
        *,
        threshold: float | None = None,
        given_entities: bool = False,
        text_column: str | None = None,
        batch_tokens: int | None = None,
        num_workers: int = 0,
        tokenizer: PreTrainedTokenizerBase | None = None,
        batch_size: int | None = None,
        **options: Any,
    ) -> Document | list[Document] | Iterator[Document]:
        """Extract entities, relations and findings.

        Args:
            inputs: A text or a document; a list, dataset or generator of them; or a pandas Series or DataFrame, whose
                index becomes the ids. A missing value in a collection is an empty document.
            threshold: The minimum score of a relation. Defaults to the model's tuned threshold.
            given_entities: Whether to take the entities from the inputs, and predict only relations and attributes.
            text_column: The column or key that holds the text. Defaults to "text", or a DataFrame's only column.
            batch_tokens: The maximum number of tokens in a batch. The default depends on the device.
            num_workers: The number of processes that tokenize large inputs ahead of the model. It helps on a GPU.
            tokenizer: A replacement for `model.tokenizer`.
            batch_size: Accepted as in other pipelines, and ignored: `batch_tokens` sizes the batches.

        Returns:
            A document for a text or a document, a generator for a generator, and a list for any other input.

        Raises:
            ClinrelError: If an input is neither a text nor a valid document, or an option is invalid.

        Example:
            >>> import pandas as pd
            >>> from clinrel import load_model
            >>> model = load_model("my-model")
            >>> [entity["text"] for entity in model.extract("Zinc for cough.")["entities"]]
            ['Zinc', 'cough']
            >>> documents = model.extract(pd.Series({"n1": "Zinc for cough.", "n2": None}))
            >>> [(document["id"], len(document["relations"])) for document in documents]
            [('n1', 1), ('n2', 0)]
        """
        if options:
            raise ClinrelError(f"unknown option {min(options)}; see help(model.extract)")
        if self.config.dev_relation_f1 == 0:
            logger.warning("This model predicted no correct relation on its dev data: it has learned nothing yet.")
        extractor = Extractor(
            self,
            tokenizer=tokenizer,
            given_entities=given_entities,
            threshold=threshold,
            batch_tokens=batch_tokens,
            num_workers=num_workers,
        )
        if not is_single_input(inputs):
            documents = extractor(iter_documents(inputs, text_column, given_entities))
            return list(documents) if isinstance(inputs, Sized) else documents
        if not isinstance(inputs, str | Mapping):
            raise ClinrelError(f"`inputs` is neither a string nor a document nor a collection: {type(inputs).__name__}")
        text_key = text_column or "text"
        record = inputs if isinstance(inputs, Mapping) else {text_key: inputs}
        return extractor.extract([parse_input(record, 0, text_key, given_entities)])[0]
