"""The steps between the model and the output. Each maps documents to documents."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from clinrel.linking.linker import EntityLinker
from clinrel.linking.terms import TermTable, add_terms
from clinrel.modeling.documents import Document
from clinrel.utils.hashing import compute_digest
from clinrel.utils.paths import StrPath

type Step = Callable[[list[Document]], Iterable[Document]]


@dataclass(frozen=True, kw_only=True)
class PostprocessingOptions:
    """What is added to the model's output."""

    terms: StrPath | None = None  # a CSV file that extends the built-in terms of findings
    linker: EntityLinker | None = None  # adds `concepts` to entities


class Postprocessor:
    """Applies the steps that `options` select."""

    def __init__(self, options: PostprocessingOptions) -> None:
        self.steps: list[Step] = []
        # What the result depends on, by option name. A resumed run must have the same values.
        self.fingerprint: dict[str, str] = {}
        if options.terms is not None:
            table = TermTable(options.terms)
            self.steps.append(partial(add_terms, terms=table))
            self.fingerprint["terms"] = compute_digest([repr(table.user_terms)])
        if options.linker is not None:
            self.steps.append(options.linker.link_documents)
            self.fingerprint["vocabulary"] = options.linker.fingerprint

    def __call__(self, documents: list[Document]) -> list[Document]:
        for step in self.steps:
            documents = list(step(documents))
        return documents
