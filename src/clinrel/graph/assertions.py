"""Detection of mentions that are not facts about the patient: absent, historical, hypothetical or family."""

import re
from collections.abc import Iterable

from clinrel.modeling.documents import Document, Entity

EXCLUDED_STATUSES = frozenset({"absent", "historical", "hypothetical", "family"})

# Attributes are compared as "name=value", in lowercase.
_STATUS_WORDS = r"negat(?:ed|ion)|denied|absent|historical|hypothetical|family|否定|否认"
_STANDARD_EXCLUSION = re.compile(
    rf"(?:is_?)?(?:{_STATUS_WORDS})=(?!(?:false|no|0|none|affirmed|present|pos|positive)$).*"
    rf"|.*=(?:{_STATUS_WORDS})"
    r"|(?:assertion|polarity)=(?:neg|negative|-1|conditional|associated_with_someone_else)"
    r"|change=resolved"
)


class AssertionFilter:
    """Decides which mentions to exclude, from findings, standard attributes and `excluded_attributes`.

    Predictions do not store the recipe's roles, and only symptoms have findings. An attribute that alone explains an
    `absent` finding, and occurs on no included finding, is therefore inferred to negate other entity types too.
    """

    def __init__(self, excluded_attributes: Iterable[str] = ()) -> None:
        self._excluded_attributes = {label.casefold() for label in excluded_attributes}
        self._absent_labels: set[frozenset[str]] = set()
        self._included_labels: set[str] = set()

    def read_document(self, document: Document) -> dict[str, frozenset[str]]:
        """Return the ids of the entities that are not excluded yet, each with the labels for `get_inferred_labels`."""
        entities = {entity["id"]: entity for entity in document["entities"]}
        labels = {entity_id: _get_labels(entity) for entity_id, entity in entities.items()}
        excluded_ids = {entity_id for entity_id in entities if any(map(self._is_excluded, labels[entity_id]))}
        symptom_ids = set()
        for finding in document.get("findings", []):
            # A finding also lists its body area and severity, to which the status does not apply.
            matching_ids = [key for key in finding["entities"] if entities[key]["text"] == finding["symptom"]]
            for symptom_id in (matching_ids or finding["entities"])[:1]:
                symptom_ids.add(symptom_id)
                if finding["status"] not in EXCLUDED_STATUSES:
                    self._included_labels |= labels[symptom_id]
                    continue
                if finding["status"] == "absent" and symptom_id not in excluded_ids:
                    self._absent_labels.add(labels[symptom_id])
                excluded_ids.add(symptom_id)
        return {key: frozenset() if key in symptom_ids else labels[key] for key in entities if key not in excluded_ids}

    def get_inferred_labels(self) -> set[str]:
        """Return the attribute labels that the findings read so far show to be negations."""
        candidates = (labels - self._included_labels for labels in self._absent_labels)
        return {label for labels in candidates if len(labels) == 1 for label in labels}

    def _is_excluded(self, label: str) -> bool:
        name, _, value = label.partition("=")
        is_declared_by_name = name in self._excluded_attributes and value not in ("false", "no")
        return is_declared_by_name or label in self._excluded_attributes or bool(_STANDARD_EXCLUSION.fullmatch(label))


def _get_labels(entity: Entity) -> frozenset[str]:
    return frozenset(f"{item['name']}={item['value']}".casefold() for item in entity.get("attributes", []))
