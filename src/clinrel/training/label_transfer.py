"""Transfer of a trained model's weights to a model with other labels. Matching labels keep their output rows."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from clinrel.modeling.documents import ClinrelError, Document, get_extent
from clinrel.modeling.extraction import Extractor
from clinrel.modeling.models import ClinrelModel
from clinrel.modeling.schema import Schema
from clinrel.modeling.tagging import count_tags

logger = logging.getLogger(__name__)

_MAX_PROBE_DOCUMENTS = 200
_MIN_OVERLAP_FRACTION = 0.25
_NEW_LAYER_OUTSIDE_BIAS = 5.0

# For each row of a new tensor, the row of the trained tensor that initialises it, or None.
RowMap = list[int | None]


class LabelMap(NamedTuple):
    """For each new label that has one, the corresponding label of the trained model."""

    entities: dict[str, str]
    relations: dict[str, str]


def match_labels(schema: Schema, trained: Schema, pairs: Sequence[tuple[str, str]]) -> LabelMap:
    """Match labels by name, and by the (new, old) `pairs`, which take precedence."""
    kinds = [(schema.entity_types, trained.entity_types), (schema.relation_types, trained.relation_types)]
    for new, old in pairs:
        if not any(new in labels and old in trained_labels for labels, trained_labels in kinds):
            raise ClinrelError(
                f"`label_map` has {new}={old}, but both must be entity types or both relation types. The corpus has "
                f"{', '.join([*schema.entity_types, *schema.relation_types])}; "
                f"the model has {', '.join([*trained.entity_types, *trained.relation_types])}"
            )
    entities, relations = (
        {
            new: old
            for new, old in [*zip(labels, labels, strict=True), *pairs]
            if new in labels and old in trained_labels
        }
        for labels, trained_labels in kinds
    )
    return LabelMap(entities, relations)


def infer_label_map(
    label_map: LabelMap, schema: Schema, trained: ClinrelModel, documents: Sequence[Document]
) -> LabelMap:
    """Map each unmatched entity type to the type that `trained` predicts at its spans, and relations by their types."""
    entities, relations = dict(label_map.entities), dict(label_map.relations)
    if set(schema.entity_types) - entities.keys() and trained.config.objective != "relations":
        entities = _infer_entity_types(trained, documents[:_MAX_PROBE_DOCUMENTS]) | entities
    for label, type_pairs in schema.relations.items():
        mapped_pairs = [[entities.get(head), entities.get(tail)] for head, tail in type_pairs]
        votes = Counter(
            old for old, pairs in trained.schema.relations.items() for pair in mapped_pairs if pair in pairs
        )
        if votes and 2 * max(votes.values()) >= len(type_pairs):
            relations.setdefault(label, votes.most_common(1)[0][0])
    return LabelMap(entities, relations)


@torch.no_grad()
def transfer_weights(trained: ClinrelModel, model: ClinrelModel, label_map: LabelMap) -> None:
    """Copy the weights of `trained` to `model`. The rows of unmapped labels keep their random initialisation."""
    row_maps, weights = _create_row_maps(model.schema, trained.schema, label_map), model.state_dict()
    for name, source in trained.state_dict().items():
        if name not in weights:
            continue
        rows = next((rows for prefix, rows in row_maps.items() if name.startswith(prefix)), None)
        if rows is None:
            weights[name].copy_(source)
        else:
            _copy_rows(source, weights[name], rows, is_square=name.endswith(".transitions"))
    # An additional tag layer starts by predicting O. Random rows would predict an entity at most words.
    tag_count, emissions = count_tags(len(model.schema.entity_types)), model.tagger.emissions
    first_new_row = trained.schema.tag_layers * tag_count
    emissions.weight[first_new_row:] = 0
    emissions.bias[first_new_row::tag_count] = _NEW_LAYER_OUTSIDE_BIAS
    for kind, labels, mapping in zip(
        ("entity", "relation"), (model.schema.entity_types, model.schema.relation_types), label_map, strict=True
    ):
        if changed := [label for label in labels if mapping.get(label) != label]:
            origins = (f"{label} from {mapping.get(label, 'scratch')}" for label in changed)
            logger.info("Initialised %s types: %s", kind, ", ".join(origins))


def _infer_entity_types(trained: ClinrelModel, documents: Sequence[Document]) -> dict[str, str]:
    totals: Counter[str] = Counter()
    overlaps: defaultdict[str, Counter[str]] = defaultdict(Counter)
    predictions = Extractor(trained)({"id": document["id"], "text": document["text"]} for document in documents)
    for document, prediction in zip(documents, predictions, strict=True):
        type_at = {offset: entity["type"] for entity in prediction["entities"] for offset in range(*get_extent(entity))}
        for entity in document["entities"]:
            totals[entity["type"]] += 1
            overlaps[entity["type"]].update(sorted({type_at[i] for i in range(*get_extent(entity)) if i in type_at}))
    return {
        label: trained_label
        for label, counts in overlaps.items()
        for trained_label, count in counts.most_common(1)
        if count >= _MIN_OVERLAP_FRACTION * totals[label]
    }


def _create_row_maps(schema: Schema, trained: Schema, label_map: LabelMap) -> dict[str, RowMap]:
    """Return the row map of each label-dependent parameter, by name prefix."""

    def map_indices(labels: list[str], trained_labels: list[str], mapping: dict[str, str]) -> RowMap:
        return [trained_labels.index(mapping[label]) if label in mapping else None for label in labels]

    def prepend_null_row(rows: RowMap) -> RowMap:
        return [0, *(None if row is None else row + 1 for row in rows)]

    types = map_indices(schema.entity_types, trained.entity_types, label_map.entities)
    relations = map_indices(schema.relation_types, trained.relation_types, label_map.relations)
    tags: RowMap = [0, *(None if row is None else 2 * row + offset for row in types for offset in (1, 2))]
    tag_count = count_tags(len(trained.entity_types))
    trained_attributes = _list_attribute_rows(trained)
    return {
        "tagger.emissions.": [
            None if tag is None or layer >= trained.tag_layers else layer * tag_count + tag
            for layer in range(schema.tag_layers)
            for tag in tags
        ],
        "tagger.crf.": tags,
        "entity_embedding.types.": prepend_null_row(types),
        "relation_head.type_marks.": prepend_null_row(types),
        "relation_head.emissions.": prepend_null_row(relations),
        "relation_head.crf.": prepend_null_row(relations),
        "relation_head.labels.": relations,
        "attribute_head.classifier.2.": [
            trained_attributes.index(row) if row in trained_attributes else None for row in _list_attribute_rows(schema)
        ],
    }


def _list_attribute_rows(schema: Schema) -> list[tuple[str, str | int]]:
    """Return the (name, value) of each output row of the attribute head. An integer is "not set", or padding."""
    width = 1 + max((len(attribute["values"]) for attribute in schema.attributes.values()), default=0)
    return [
        (name, dict(enumerate(schema.attributes[name]["values"], 1)).get(choice, choice))
        for name in schema.attribute_names
        for choice in range(width)
    ]


def _copy_rows(source: Tensor, destination: Tensor, rows: RowMap, is_square: bool) -> None:
    new = torch.tensor([index for index, row in enumerate(rows) if row is not None], dtype=torch.long)
    old = torch.tensor([row for row in rows if row is not None], dtype=torch.long)
    if is_square:
        destination[new[:, None], new] = source[old[:, None], old]
    else:
        destination[new] = source[old]
