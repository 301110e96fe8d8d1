"""Documents to windows: whole sentences packed up to a length, sliding only where one sentence is too long."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise, product

from .documents import ClinrelError, Document, Entity, Span, get_extent
from .schema import Schema
from .sentences import split_sentences
from .tagging import MAX_WINDOW_ENTITIES, Mention
from .words import compute_word_shapes, split_words

# Sentences -> the token ids and the token offsets of each, without special tokens.
Tokenize = Callable[[list[str]], list[tuple[list[int], list[Span]]]]


@dataclass
class Window:
    document: int  # index into the documents that were split
    token_ids: list[int]
    words: list[Span]  # offsets in the document
    word_tokens: list[Span]  # each word's range of `token_ids`
    shapes: list[int]
    sentence_ids: list[int]  # per word, from 0
    owned: Span  # this window reports the entities that start at these words, whichever windows overlap it
    # The document's labels that lie inside the window.
    entities: list[Entity] = field(default_factory=list)
    mentions: list[Mention] = field(default_factory=list)  # of `entities`
    relations: list[tuple[int, int, str]] = field(default_factory=list)  # head and tail index, type

    def get_offsets(self, mention: Mention) -> tuple[Span, ...]:
        return tuple([(self.words[start][0], self.words[end - 1][1]) for start, end in mention.fragments])

    def has_candidates(self, schema: Schema) -> bool:
        """Return whether the window's entities can have a relation or an attribute."""
        keys = {(schema.entity_types[item.type], self.sentence_ids[min(item.fragments)[0]]) for item in self.mentions}
        return bool(keys and schema.attributes) or any(
            abs(head_sentence - tail_sentence) <= schema.sentence_reach
            and any([head, tail] in type_pairs for type_pairs in schema.relations.values())
            for (head, head_sentence), (tail, tail_sentence) in product(keys, repeat=2)
        )


@dataclass
class _TokenizedText:
    token_ids: list[int] = field(default_factory=list)
    words: list[Span] = field(default_factory=list)
    token_starts: list[int] = field(default_factory=list)  # per word
    token_ends: list[int] = field(default_factory=list)
    sentence_ids: list[int] = field(default_factory=list)
    bounds: list[int] = field(default_factory=lambda: [0])  # the first word of each sentence, then the word count

    def add_sentence(self, text: str, sentence: Span, origin: int, token_ids: list[int], offsets: list[Span]) -> None:
        """`offsets` are relative to the index `origin` of `text`."""
        if not (words := split_words(text, sentence)):
            return
        starts, ends = [start for start, _ in offsets], [end for _, end in offsets]
        base = len(self.token_ids)
        self.token_starts += [base + bisect_right(ends, start - origin) for start, _ in words]
        self.token_ends += [base + bisect_left(starts, end - origin) for _, end in words]
        self.token_ids += token_ids
        self.words += words
        self.sentence_ids += [len(self.bounds) - 1] * len(words)
        self.bounds.append(len(self.words))

    def count_tokens(self, start: int, end: int) -> int:
        return max(self.token_ends[end - 1] - self.token_starts[start], end - start)


@dataclass
class Windower:
    tokenize: Tokenize
    schema: Schema
    window_tokens: int
    max_tokens: int
    keep_space: bool = False  # whether to tokenize a sentence with the space before it

    def split(self, documents: Sequence[Document], with_labels: bool) -> list[Window]:
        """Return windows that cover every word. `with_labels` assigns entities and relations to them."""
        sentences = [
            split_sentences(document["text"], map(get_extent, document["entities"]) if with_labels else ())
            for document in documents
        ]
        texts = [
            " " * self._count_spaces(document["text"], start) + document["text"][start:end]
            for document, spans in zip(documents, sentences, strict=True)
            for start, end in spans
        ]
        tokenized = iter(self.tokenize(texts) if texts else [])
        windows: list[Window] = []
        for index, (document, spans) in enumerate(zip(documents, sentences, strict=True)):
            text = _TokenizedText()
            for span, tokens in zip(spans, islice(tokenized, len(spans)), strict=True):
                origin = span[0] - self._count_spaces(document["text"], span[0])
                text.add_sentence(document["text"], span, origin, *tokens)
            document_windows = list(self._make_windows(index, document["text"], text))
            if with_labels:
                self.assign_labels(document, document_windows)
            windows += document_windows
        return windows

    def _count_spaces(self, text: str, start: int) -> int:
        """Return 1 if the sentence at `start` is tokenized with a leading space, else 0."""
        return int(self.keep_space and text[start - 1 : start].isspace())

    def _make_windows(self, index: int, source_text: str, text: _TokenizedText) -> Iterator[Window]:
        ranges = list(self._pack_sentences(text))
        boundaries = [0]
        for (_, end), (start, _) in pairwise(ranges):
            middle = (start + end) // 2
            sentence_start = text.bounds[text.sentence_ids[middle]]
            boundaries.append(max(sentence_start if sentence_start >= start else middle, boundaries[-1]))
        boundaries.append(len(text.words))
        for (start, end), (owned_start, owned_end) in zip(ranges, pairwise(boundaries), strict=False):
            words, first_token = text.words[start:end], text.token_starts[start]
            token_ranges = zip(text.token_starts[start:end], text.token_ends[start:end], strict=True)
            yield Window(
                document=index,
                token_ids=text.token_ids[first_token : text.token_ends[end - 1]],
                words=words,
                word_tokens=[(first - first_token, last - first_token) for first, last in token_ranges],
                shapes=compute_word_shapes(source_text, words),
                sentence_ids=[sentence - text.sentence_ids[start] for sentence in text.sentence_ids[start:end]],
                owned=(owned_start - start, owned_end - start),
            )

    def _pack_sentences(self, text: _TokenizedText) -> Iterator[Span]:
        """Yield word ranges. Consecutive ranges overlap by `sentence_reach` sentences."""
        bounds, reach = text.bounds, self.schema.sentence_reach
        count, first, covered = len(bounds) - 1, 0, 0
        while covered < count:
            end = first + 1
            while end < count and text.count_tokens(bounds[first], bounds[end + 1]) <= (
                self.max_tokens if end - first <= reach else self.window_tokens
            ):
                end += 1
            if end > covered:
                yield from self._split_range(text, bounds[first], bounds[end])
                covered = end
            first = max(end - reach, first + 1)

    def _split_range(self, text: _TokenizedText, start: int, stop: int) -> Iterator[Span]:
        while text.count_tokens(start, stop) > self.max_tokens and stop - start > 1:
            end = start + 1
            while text.count_tokens(start, end + 1) <= self.max_tokens:
                end += 1
            yield start, end
            start = max((start + end) // 2, start + 1)
        yield start, stop

    def assign_labels(self, document: Document, windows: list[Window]) -> None:
        types = {name: index for index, name in enumerate(self.schema.entity_types)}
        if unknown := sorted({entity["type"] for entity in document["entities"]} - types.keys()):
            raise ClinrelError(
                f"document {document['id']}: the model does not know the entity type {', '.join(unknown)}; "
                f"rename or remove it (the model's types: {', '.join(types)})"
            )
        entities = sorted(document["entities"], key=get_extent)
        outgoing: dict[str, list[tuple[str, str]]] = {}
        for relation in document.get("relations", []):
            outgoing.setdefault(relation["head"], []).append((relation["tail"], relation["type"]))
        for window, (low, high) in zip(windows, _iter_extents(document["text"], windows), strict=True):
            candidates = entities[
                bisect_left(entities, (low, 0), key=get_extent) : bisect_left(entities, (high, 0), key=get_extent)
            ]
            starts, ends = [start for start, _ in window.words], [end for _, end in window.words]
            assigned = []
            for entity in candidates:
                ranges = [(bisect_right(ends, start), bisect_left(starts, end)) for start, end in entity["offsets"]]
                fragments = tuple((start, end) for start, end in ranges if start < end)
                if fragments and get_extent(entity)[1] <= high:
                    assigned.append((Mention(fragments, types[entity["type"]]), entity))
            if len(assigned) > MAX_WINDOW_ENTITIES:
                raise ClinrelError(
                    f"document {document['id']}: {len(assigned)} entities between offsets {low} and {high}; "
                    f"the limit for one window is {MAX_WINDOW_ENTITIES}"
                )
            assigned.sort(key=lambda pair: pair[0])
            window.mentions, window.entities = [mention for mention, _ in assigned], [entity for _, entity in assigned]
            indices = {entity["id"]: index for index, entity in enumerate(window.entities)}
            window.relations = [
                (index, indices[tail], name)
                for head, index in indices.items()
                for tail, name in outgoing.get(head, [])
                if tail in indices
            ]


def _iter_extents(text: str, windows: list[Window]) -> Iterator[Span]:
    """Yield each window's offsets, extended to the adjacent words: annotations often include whitespace."""
    ends = sorted({end for window in windows for _, end in window.words})
    starts = sorted({start for window in windows for start, _ in window.words})
    for window in windows:
        before, after = bisect_right(ends, window.words[0][0]), bisect_left(starts, window.words[-1][1])
        yield ends[before - 1] if before else 0, starts[after] if after < len(starts) else len(text)
