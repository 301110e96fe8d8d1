"""Mentions that are already linked, as additional names of their concepts."""

import os
from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from typing import Any

from clinrel.datasets_scripts.reader import read_documents
from clinrel.linking.match_forms import create_match_form
from clinrel.linking.queries import DocumentContext, Source
from clinrel.linking.synonyms import SynonymTable
from clinrel.modeling.documents import ClinrelError, Document
from clinrel.utils.paths import StrPaths, list_paths


def read_examples(examples: StrPaths | Iterable[Document]) -> list[Document]:
    """Return the documents of `examples`, which are paths or documents."""
    items: list[Any] = [examples] if isinstance(examples, str | os.PathLike) else list(examples)
    if not items:
        return []
    is_loaded = isinstance(items[0], dict)
    documents = items if is_loaded else list(read_documents(list_paths(items)))
    if not any(entity.get("concepts") for document in documents for entity in document.get("entities", [])):
        name = "`examples`" if is_loaded else ", ".join(list_paths(items))
        raise ClinrelError(f"{name}: no mention is linked; use PubTator, Brat with N lines, or JSONL with concepts")
    return documents


def list_example_mentions(documents: Iterable[Document], synonyms: SynonymTable) -> list[tuple[str, list[str]]]:
    """Return each linked mention with its identifiers. A defined abbreviation also gives its long form."""
    mentions = []
    for document in documents:
        context = DocumentContext(document["text"], document.get("entities", []), synonyms)
        for entity in document.get("entities", []):
            if identifiers := [concept["id"] for concept in entity.get("concepts", [])]:
                query = context.create_query(entity)
                mentions += [(text, identifiers) for text, source in query if source != Source.GUESSED_LONG_FORM]
    return mentions


def find_unlisted_links(
    mentions: Iterable[tuple[str, list[str]]], unknown_identifiers: Container[str], prefixes: Container[str]
) -> dict[tuple[str, ...], tuple[str, str]]:
    """Map tokens to an id and a name, for examples whose concept another release of a vocabulary has."""
    identifiers: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    names: dict[str, Counter[str]] = defaultdict(Counter)
    for text, (identifier, *others) in mentions:
        if not others and identifier in unknown_identifiers and identifier.partition(":")[0] in prefixes:
            identifiers[create_match_form(text).tokens][identifier] += 1
            names[identifier][text] += 1
    most_frequent = {tokens: counts.most_common(1)[0][0] for tokens, counts in identifiers.items()}
    return {tokens: (key, names[key].most_common(1)[0][0]) for tokens, key in most_frequent.items()}
