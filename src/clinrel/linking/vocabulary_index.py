"""The searchable form of a vocabulary, built once and cached by content hash as .npy files."""

import json
import logging
import shutil
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clinrel.linking.entity_types import SIBLING_TYPES, get_canonical_type
from clinrel.linking.identifiers import get_local_id, normalize_identifier
from clinrel.linking.match_forms import MatchForm, create_match_form, get_bag_key
from clinrel.linking.name_index import Arrays, HashMultimap, NameIndex, StringArray
from clinrel.linking.names import CHINESE_CHARACTER, normalize_name
from clinrel.linking.terms import simplify_text
from clinrel.linking.vocabularies import VocabularyEntry, read_vocabulary, resolve_vocabulary
from clinrel.utils.atomic import create_staging_directory
from clinrel.utils.cache import get_cache_directory
from clinrel.utils.hashing import compute_digest, hash_file
from clinrel.utils.paths import StrPath

logger = logging.getLogger(__name__)

# The modules that determine an index's content. Their source is part of the cache key.
_INDEX_MODULES = "abbreviations entity_types identifiers match_forms name_index names vocabularies vocabulary_index"
_MAX_SHARDS = 12
_MAX_PROFILE_NAMES = 30
PREFERRED, SYNONYM, INEXACT = range(3)


class IndexedConcept(NamedTuple):
    id: str
    name: str
    xrefs: tuple[str, ...]
    types: frozenset[str]
    preferred_form: MatchForm
    name_count: int
    tokens: frozenset[str]  # of its names


class VocabularyIndex:
    """The concepts and names of one vocabulary."""

    def __init__(self, arrays: Arrays, digest: str = "") -> None:
        self.digest = digest
        self.names = NameIndex(arrays)
        self.name_concepts, self.name_kinds = arrays["name_concepts"].data, arrays["name_kinds"].data
        self._name_starts, self._concept_type_sets = arrays["name_starts"].data, arrays["concept_type_sets"].data
        self._concepts, self._identifiers = StringArray(arrays, "concepts"), HashMultimap(arrays, "identifiers")
        self._type_sets = [frozenset(types) for types in json.loads(StringArray(arrays, "type_sets")[0])]
        self.types: frozenset[str] = frozenset().union(*self._type_sets)
        self.get_concept = lru_cache(maxsize=1 << 15)(self._read_concept)

    def __len__(self) -> int:
        return len(self._concepts)

    def has_type(self, concept_index: int, entity_type: str | None) -> bool:
        """Return whether the concept may be linked from the canonical `entity_type`. None matches any concept."""
        return _is_compatible(self._type_sets[self._concept_type_sets[concept_index]], entity_type)

    def select_shards(self, entity_type: str | None) -> list[int]:
        """Return the shards that hold the concepts of `entity_type`."""
        indices = (index for index, types in enumerate(self._type_sets) if _is_compatible(types, entity_type))
        return sorted({min(index, _MAX_SHARDS - 1) for index in indices})

    def find_concepts(self, identifier: str) -> list[int]:
        """Return the concept with `identifier` as its id, or else those with it as an xref. The prefix is optional."""
        identifier = normalize_identifier(identifier)
        keys = [identifier, f"xref {identifier}"]
        if ":" not in identifier:
            keys += [f"local {identifier}", f"local xref {identifier}"]
        return next(filter(None, (self._identifiers.find_values([key]) for key in keys)), [])

    def _read_concept(self, concept_index: int) -> IndexedConcept:
        concept_id, name, *xrefs = self._concepts[concept_index].split("\t")
        start, end = self._name_starts[concept_index], self._name_starts[concept_index + 1]
        forms = [self.names.get_form(index) for index in range(start, min(end, start + _MAX_PROFILE_NAMES))]
        types = self._type_sets[self._concept_type_sets[concept_index]]
        tokens = frozenset(token for form in forms for token in form.tokens)
        return IndexedConcept(concept_id, name, tuple(xrefs), types, forms[0], end - start, tokens)


def load_vocabulary_index(name_or_path: StrPath) -> VocabularyIndex:
    """Return the index of a vocabulary, from the cache if its content was indexed before."""
    paths = resolve_vocabulary(name_or_path)
    sources = [Path(__file__).with_name(f"{name}.py") for name in _INDEX_MODULES.split()]
    digest = compute_digest(map(hash_file, [*paths, *sources]))
    directory = get_cache_directory("vocabularies") / digest
    if directory.is_dir():
        try:
            return _open_index(directory)
        except OSError, ValueError, KeyError, EOFError:
            logger.warning("The cached index of %s is damaged and is rebuilt", name_or_path)
            shutil.rmtree(directory, ignore_errors=True)
    logger.info("Indexing %s; later runs use the cached index", name_or_path)
    with create_staging_directory(directory.parent) as staging:
        (staging / digest).mkdir()
        for name, values in build_index_arrays(read_vocabulary(paths)).items():
            np.save(staging / digest / f"{name}.npy", values, allow_pickle=False)
        with suppress(OSError):  # another process has cached the same index
            (staging / digest).rename(directory)
    return _open_index(directory)


def build_index_arrays(entries: Iterable[VocabularyEntry]) -> Arrays:
    """Return the arrays of a `VocabularyIndex`. Concepts are grouped by type, the largest groups in their own shard."""
    type_set_cache = lru_cache(lambda types: tuple(sorted(set(map(get_canonical_type, types)))))
    typed_entries = [(type_set_cache(tuple(entry.types)), entry) for entry in entries]
    counts = Counter(types for types, _ in typed_entries)
    type_indices = {types: index for index, (types, _) in enumerate(counts.most_common())}
    typed_entries.sort(key=lambda item: type_indices[item[0]])

    forms: list[str] = []
    name_starts, name_concepts, name_kinds = array("i"), array("i"), array("b")
    shard_starts: dict[int, int] = {}
    for concept_index, (types, entry) in enumerate(typed_entries):
        shard_starts.setdefault(min(type_indices[types], _MAX_SHARDS - 1), len(forms))
        name_starts.append(len(forms))
        for form, kind in _select_names(entry):
            forms.append(NameIndex.serialize_form(form))
            name_concepts.append(concept_index)
            name_kinds.append(kind)
    name_starts.append(len(forms))
    records = (
        "\t".join(map(normalize_name, (entry.id, entry.name, *dict.fromkeys(entry.xrefs))))
        for _, entry in typed_entries
    )
    keys = ((key, index) for index, (_, entry) in enumerate(typed_entries) for key in _get_identifier_keys(entry))
    arrays = StringArray.build_arrays("concepts", records) | HashMultimap.build_arrays("identifiers", keys)
    arrays |= StringArray.build_arrays("type_sets", [json.dumps(list(type_indices))])
    arrays["concept_type_sets"] = np.array([type_indices[types] for types, _ in typed_entries], np.int32)
    del typed_entries
    arrays |= NameIndex.build_arrays(forms, [*shard_starts.values(), len(forms)])
    columns = {"name_starts": name_starts, "name_concepts": name_concepts, "name_kinds": name_kinds}
    return arrays | {name: np.array(values) for name, values in columns.items()}


def _select_names(entry: VocabularyEntry) -> list[tuple[MatchForm, int]]:
    """Return the distinct names. Of the inversions and plurals of a name, two suffice: lookup ignores word order."""
    selected: dict[tuple[str, ...], tuple[MatchForm, int]] = {}
    bag_counts: Counter[str] = Counter()
    for names, kind in (([entry.name], PREFERRED), (entry.synonyms, SYNONYM), (entry.inexact_synonyms, INEXACT)):
        simplified = [simplify_text(name) for name in names if not name.isascii() and CHINESE_CHARACTER.search(name)]
        for name in map(normalize_name, (*names, *simplified)):
            form = create_match_form(name or "?")
            if form.tokens not in selected and bag_counts[bag := get_bag_key(form.tokens)] < 2:
                bag_counts[bag] += 1
                selected[form.tokens] = form, kind
    return list(selected.values())


def _get_identifier_keys(entry: VocabularyEntry) -> Sequence[str]:
    keys = [normalize_identifier(entry.id), f"local {get_local_id(entry.id)}"]
    for xref in entry.xrefs:
        keys += [f"xref {normalize_identifier(xref)}", f"local xref {get_local_id(xref)}"]
    return keys


def _is_compatible(types: frozenset[str], entity_type: str | None) -> bool:
    return not types or entity_type is None or entity_type in types or SIBLING_TYPES.get(entity_type) in types


def _open_index(directory: Path) -> VocabularyIndex:
    # Copy-on-write, because sparse_dot_topn accepts only writable arrays.
    arrays = {path.stem: np.asarray(np.load(path, "c", allow_pickle=False)) for path in directory.glob("*.npy")}
    return VocabularyIndex(arrays, directory.name)
