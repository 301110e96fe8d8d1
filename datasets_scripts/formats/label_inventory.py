"""The labels that occur in a stream of documents, for the configuration files of annotation tools."""

from collections import defaultdict

from clinrel.modeling.documents import Document
from clinrel.modeling.schema import Schema


class LabelInventory:
    """Collects labels. A model's `schema` adds those that no document has, so that annotators can select them."""

    def __init__(self, schema: Schema | None = None) -> None:
        self.entity_types: set[str] = set()
        self.relation_signatures: set[tuple[str, str, str]] = set()  # relation type, head type, tail type
        self.attribute_targets: defaultdict[str, set[str]] = defaultdict(set)
        self.attribute_values: defaultdict[str, set[str]] = defaultdict(set)
        if schema is not None:
            self.entity_types.update(schema.entity_types)
            for name, pairs in schema.relations.items():
                self.relation_signatures.update((name, head, tail) for head, tail in pairs)
            for name, attribute in schema.attributes.items():
                self.attribute_targets[name].update(attribute["types"])
                self.attribute_values[name].update(attribute["values"])

    def add_document(self, document: Document) -> None:
        entities = document.get("entities", [])
        types = {entity["id"]: entity["type"] for entity in entities}
        self.entity_types.update(types.values())
        for relation in document.get("relations", []):
            self.relation_signatures.add((relation["type"], types[relation["head"]], types[relation["tail"]]))
        for entity in entities:
            for attribute in entity["attributes"]:
                self.attribute_targets[attribute["name"]].add(entity["type"])
                self.attribute_values[attribute["name"]].add(attribute["value"])

    def list_relation_types(self) -> list[str]:
        return sorted({relation_type for relation_type, _, _ in self.relation_signatures})
