"""The label schema: entity types, relation signatures, attributes, and the structure that a corpus needs."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from .documents import Document, get_extent
from .sentences import find_sentence_index, split_sentences
from .tagging import Mention, assign_layers, split_fragments

# Structure that at most this fraction of the labels needs is omitted: it slows every prediction and is hard to learn.
RARE_FRACTION = 0.005
MAX_TAG_LAYERS = 4
MAX_SENTENCE_REACH = 3


@dataclass
class Schema:
    """The labels that a model predicts.

    Args:
        entity_types: The entity types.
        relations: For each relation type, its [Arg1 type, Arg2 type] pairs.
        attributes: For each attribute name, its "values" and the entity "types" that can have it.
        tag_layers: The number of entities that can overlap one word.
        discontinuous: Whether an entity can have several fragments.
        sentence_reach: The maximum distance in sentences between the arguments of a relation.

    Example:
        >>> Schema(["Disease", "Drug"], {"treats": [["Drug", "Disease"]]}).relation_types
        ['treats']
    """

    entity_types: list[str] = field(default_factory=list)
    relations: dict[str, list[list[str]]] = field(default_factory=dict)
    attributes: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    tag_layers: int = 1
    discontinuous: bool = False
    sentence_reach: int = 0

    @classmethod
    def from_corpus(cls, documents: Iterable[Document]) -> "Schema":
        """Infer the schema of a labelled corpus.

        Args:
            documents: Documents with `entities` and `relations`.

        Returns:
            The labels that occur, with the nesting depth and sentence distance that 99.5% of them need.

        Example:
            >>> from clinrel import load_corpus
            >>> "Drug" in Schema.from_corpus(load_corpus(["my-corpus"])).entity_types
            True
        """
        types: dict[str, int] = {}
        pairs: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
        attributes: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
        layers: Counter[int] = Counter()
        gap_counts: Counter[int] = Counter()
        sentence_distances: Counter[int] = Counter()
        for document in documents:
            entities = {entity["id"]: entity for entity in document["entities"]}
            mentions = []
            for entity in entities.values():
                fragments = tuple((start, end) for start, end in entity["offsets"])
                mentions.append(Mention(fragments, types.setdefault(entity["type"], len(types))))
                gap_counts[len(fragments) - 1] += 1
                for attribute in entity["attributes"]:
                    attributes[attribute["name"]].add((attribute["value"], entity["type"]))
            layers.update(assign_layers(split_fragments(mentions)).values())
            sentences = split_sentences(document["text"])
            for relation in document["relations"]:
                head, tail = entities[relation["head"]], entities[relation["tail"]]
                pairs[relation["type"]].add((head["type"], tail["type"]))
                first, second = (find_sentence_index(sentences, get_extent(entity)[0]) for entity in (head, tail))
                sentence_distances[abs(first - second)] += 1
        return cls(
            entity_types=sorted(types),
            relations={name: sorted(map(list, pairs[name])) for name in sorted(pairs)},
            attributes={
                name: {"values": sorted({value for value, _ in seen}), "types": sorted({kind for _, kind in seen})}
                for name, seen in sorted(attributes.items())
            },
            tag_layers=min(_find_upper_quantile(layers) + 1, MAX_TAG_LAYERS),
            discontinuous=_find_upper_quantile(gap_counts) > 0,
            sentence_reach=min(_find_upper_quantile(sentence_distances), MAX_SENTENCE_REACH),
        )

    # config.json sorts its keys, so only a sorted order survives saving.
    @property
    def relation_types(self) -> list[str]:
        """The relation types, in the order of the model's logits."""
        return sorted(self.relations)

    @property
    def attribute_names(self) -> list[str]:
        """The attribute names, in the order of the model's logits."""
        return sorted(self.attributes)


def _find_upper_quantile(counts: Counter[int]) -> int:
    """Return the smallest value that at most `RARE_FRACTION` of the counts exceed."""
    remaining_count = counts.total()
    for value in sorted(counts):
        remaining_count -= counts[value]
        if remaining_count <= RARE_FRACTION * counts.total():
            return value
    return 0
