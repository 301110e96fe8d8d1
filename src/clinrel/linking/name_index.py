"""Exact lookup and character 3-gram retrieval over names, as flat arrays that can be memory-mapped."""

import hashlib
from array import array
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_matrix
from sparse_dot_topn import sp_matmul_topn

from clinrel.linking.match_forms import MatchForm, get_bag_key

type Arrays = dict[str, np.ndarray]

_NGRAM_BITS = 18
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_BUILD_BATCH_SIZE = 50_000
# A query's most frequent n-grams cost the most and discriminate the least, so they are dropped beyond this budget.
_MAX_POSTINGS_PER_QUERY = 60_000
_MIN_NGRAMS_PER_QUERY = 8
_MIN_RELATIVE_COSINE = 0.6


class StringArray:
    """A list of strings, stored as UTF-8 bytes and offsets."""

    def __init__(self, arrays: Mapping[str, np.ndarray], name: str) -> None:
        self._bytes, self._offsets = arrays[f"{name}_bytes"].data, arrays[f"{name}_offsets"].data

    @staticmethod
    def build_arrays(name: str, strings: Iterable[str]) -> Arrays:
        content, offsets = bytearray(), array("q", [0])
        for string in strings:
            content += string.encode(errors="replace")
            offsets.append(len(content))
        return {f"{name}_bytes": np.frombuffer(content, np.uint8), f"{name}_offsets": np.array(offsets)}

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> str:
        return str(self._bytes[self._offsets[index] : self._offsets[index + 1]], "utf-8")


class HashMultimap:
    """A mapping from strings to integers, stored as sorted 64-bit hashes."""

    def __init__(self, arrays: Mapping[str, np.ndarray], name: str) -> None:
        self._hashes, self._values = arrays[f"{name}_hashes"], arrays[f"{name}_values"]

    @staticmethod
    def build_arrays(name: str, items: Iterable[tuple[str, int]]) -> Arrays:
        hashes, values = array("q"), array("i")
        for key, value in items:
            hashes.append(_hash_key(key))
            values.append(value)
        order = np.argsort(hashes, kind="stable")
        return {f"{name}_hashes": np.array(hashes)[order], f"{name}_values": np.array(values)[order]}

    def find_values(self, keys: Iterable[str]) -> list[int]:
        """Return the distinct values of all `keys`."""
        hashes = np.fromiter(map(_hash_key, keys), np.int64)
        starts, ends = (self._hashes.searchsorted(hashes, side).tolist() for side in ("left", "right"))
        spans = ((start, end) for start, end in zip(starts, ends, strict=True) if start < end)
        return list(dict.fromkeys(value for start, end in spans for value in self._values[start:end].tolist()))


class NameIndex:
    """Names in shards, so that a search covers only the concept types that it needs."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._forms, self._keys = StringArray(arrays, "forms"), HashMultimap(arrays, "keys")
        self._idf, self._shard_starts = arrays["idf"], arrays["shard_starts"].tolist()
        self._shards = [
            csr_matrix(
                tuple(arrays[f"shard{shard}_{part}"] for part in ("data", "indices", "indptr")),
                shape=(1 << _NGRAM_BITS, end - start),
            )
            for shard, (start, end) in enumerate(pairwise(self._shard_starts))
        ]

    @staticmethod
    def serialize_form(form: MatchForm) -> str:
        return f"{' '.join(form.tokens)}\t{form.spelling_key}\t{form.is_abbreviation:d}\t{form.substance_length}"

    @staticmethod
    def build_arrays(serialized_forms: Sequence[str], shard_starts: Sequence[int]) -> Arrays:
        """`shard_starts` holds the index of each shard's first name, and then the number of names."""
        texts = [form.partition("\t")[0] for form in serialized_forms]
        keys = (
            (key, index)
            for index, form in enumerate(map(_parse_form, serialized_forms))
            for key in _get_exact_keys(form)
        )
        arrays = StringArray.build_arrays("forms", serialized_forms) | HashMultimap.build_arrays("keys", keys)
        counts = [_count_ngrams(texts[start:end]) for start, end in pairwise(shard_starts)]
        frequencies = np.sum([np.bincount(matrix.indices, minlength=1 << _NGRAM_BITS) for matrix in counts], axis=0)
        idf = np.asarray(np.log((1 + len(texts)) / (1 + frequencies)) + 1, np.float32)
        for shard, matrix in enumerate(counts):
            postings = _apply_weights(matrix, idf).T.tocsr()
            arrays |= {f"shard{shard}_{part}": getattr(postings, part) for part in ("data", "indices", "indptr")}
        return arrays | {"idf": idf, "shard_starts": np.array(shard_starts)}

    def get_form(self, name_index: int) -> MatchForm:
        return _parse_form(self._forms[name_index])

    def list_names(self, shards: Iterable[int], count: int) -> list[int]:
        """Return the first `count` names of each of `shards`."""
        return [index for shard in shards for index in range(*self._shard_starts[shard : shard + 2])[:count]]

    def find_exact(self, form: MatchForm) -> list[int]:
        """Return the names that have the spelling key of `form`, or its tokens in any order."""
        return self._keys.find_values(_get_exact_keys(form))

    def find_token_bags(self, bags: Iterable[Iterable[str]]) -> list[int]:
        """Return the names whose tokens are those of any of `bags`."""
        return self._keys.find_values(map(get_bag_key, bags))

    def find_similar(self, forms: Sequence[MatchForm], shards: Iterable[int], count: int) -> list[list[int]]:
        """Return, for each of `forms`, up to `count` names with the highest TF-IDF cosine, the best first."""
        queries = _apply_weights(_count_ngrams([" ".join(form.tokens) for form in forms]), self._idf)
        results: list[list[tuple[float, int]]] = [[] for _ in forms]
        for shard in shards:
            postings = self._shards[shard]
            if postings.shape[1]:
                top = sp_matmul_topn(_prune_queries(queries, postings), postings, top_n=count)
                pairs = list(zip((-top.data).tolist(), (top.indices + self._shard_starts[shard]).tolist(), strict=True))
                for result, (start, end) in zip(results, pairwise(top.indptr.tolist()), strict=True):
                    result += pairs[start:end]
        ranked = (sorted(result)[:count] for result in results)  # by negated cosine
        return [[index for key, index in pairs if key <= pairs[0][0] * _MIN_RELATIVE_COSINE] for pairs in ranked]


def _parse_form(serialized: str) -> MatchForm:
    tokens, spelling_key, is_abbreviation, substance_length = serialized.split("\t")
    return MatchForm(tuple(tokens.split(" ")), spelling_key, is_abbreviation == "1", int(substance_length))


def _get_exact_keys(form: MatchForm) -> set[str]:
    return {get_bag_key(form.tokens), form.spelling_key}


def _hash_key(key: str) -> int:
    return int.from_bytes(hashlib.blake2b(key.encode(errors="replace"), digest_size=8).digest(), signed=True)


def _count_ngrams(texts: Sequence[str]) -> csr_matrix:
    """Return hashed 3-gram counts. numpy computes them many times faster than a Python analyzer does."""
    columns = [np.empty(0, np.int32)]
    for start in range(0, len(texts), _BUILD_BATCH_SIZE):
        content = "".join(f" {text} \0" for text in texts[start : start + _BUILD_BATCH_SIZE])
        codes = np.frombuffer(content.encode("utf-32-le", "replace"), np.uint32).astype(np.uint64)
        first, second, third = codes[:-2], codes[1:-1], codes[2:]
        ngrams = (first << 42 | second << 21 | third)[(first != 0) & (second != 0) & (third != 0)]
        columns.append((ngrams * _HASH_MULTIPLIER >> 64 - _NGRAM_BITS).astype(np.int32))
    indices, row_starts = np.concatenate(columns), np.cumsum([0, *map(len, texts)])
    matrix = csr_matrix((np.ones(len(indices), np.float32), indices, row_starts), shape=(len(texts), 1 << _NGRAM_BITS))
    matrix.sum_duplicates()
    return matrix


def _apply_weights(counts: csr_matrix, idf: np.ndarray) -> csr_matrix:
    """Convert `counts` in place to TF-IDF rows of unit length."""
    counts.data *= idf[counts.indices]
    norms = np.sqrt(np.asarray(counts.power(2).sum(axis=1)).ravel())
    counts.data /= np.repeat(norms, np.diff(counts.indptr))
    return counts


def _prune_queries(queries: csr_matrix, postings: csr_matrix) -> csr_matrix:
    lengths = postings.indptr[queries.indices + 1] - postings.indptr[queries.indices]
    rows = np.repeat(np.arange(queries.shape[0]), np.diff(queries.indptr))
    order = np.lexsort((lengths, rows))
    totals = np.concatenate([[0], np.cumsum(lengths[order])])
    is_over_budget = totals[1:] - totals[queries.indptr[rows]] > _MAX_POSTINGS_PER_QUERY
    is_optional = np.arange(len(rows)) - queries.indptr[rows] >= _MIN_NGRAMS_PER_QUERY
    pruned = queries.copy()
    pruned.data[order[is_over_budget & is_optional]] = 0
    pruned.eliminate_zeros()
    return pruned
