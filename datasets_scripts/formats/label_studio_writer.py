"""Writer for Label Studio's tasks and labelling configuration."""

from collections.abc import Iterable
from statistics import fmean
from typing import IO, Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from clinrel.datasets_scripts.formats.documents_jsonl import serialize_json
from clinrel.datasets_scripts.formats.fragments import FRAGMENT_RELATION, get_provenance, split_fragments
from clinrel.datasets_scripts.formats.label_inventory import LabelInventory
from clinrel.modeling.documents import ClinrelError, Document
from clinrel.modeling.provenance import is_prediction

# The names of Label Studio's own template for named entities.
_TEXT_TAG, _LABELS_TAG = "text", "label"


def write_label_studio(documents: Iterable[Document], stream: IO[bytes]) -> None:
    """Write a JSON list of tasks. A model's labels are `predictions`, and people's are `annotations`."""
    stream.write(b"[")
    for index, document in enumerate(documents):
        stream.write(f"{',' if index else ''}\n{serialize_json(_build_task(document))}".encode())
    stream.write(b"\n]\n")


def format_label_config(labels: LabelInventory) -> str:
    """Return the XML configuration of a project in which `labels` can be edited."""
    view = Element("View")
    relations = SubElement(view, "Relations", choice="multiple")
    for name in (*labels.list_relation_types(), FRAGMENT_RELATION):
        SubElement(relations, "Relation", value=name)
    entity_types = SubElement(view, "Labels", name=_LABELS_TAG, toName=_TEXT_TAG)
    for name in sorted(labels.entity_types):
        SubElement(entity_types, "Label", value=name)
    # Symbol granularity, because Chinese has no spaces between words.
    SubElement(view, "Text", name=_TEXT_TAG, value="$text", granularity="symbol")
    for name, values in sorted(labels.attribute_values.items()):
        if name in (_TEXT_TAG, _LABELS_TAG):
            raise ClinrelError(f'Label Studio cannot have an attribute named "{name}"; rename the attribute')
        group = SubElement(view, "View", visibleWhen="region-selected")
        SubElement(group, "Header", value=name)
        choices = SubElement(group, "Choices", name=name, toName=_TEXT_TAG, perRegion="true", showInline="true")
        for value in sorted(values):
            SubElement(choices, "Choice", value=value)
    indent(view)
    return tostring(view, encoding="unicode") + "\n"


def _build_task(document: Document) -> dict[str, Any]:
    # Every export keeps `data`, so the id and the provenance are stored there.
    data: dict[str, Any] = {"id": document["id"], "text": document["text"]}
    if document.get("meta"):
        data["meta"] = document["meta"]
    if "entities" not in document:
        return {"data": data}
    if provenance := get_provenance(document):
        data["provenance"] = provenance
    results = _build_results(document)
    if not is_prediction(document):
        return {"data": data, "annotations": [{"result": results}]}
    prediction: dict[str, Any] = {"model_version": "clinrel", "result": results}
    if scores := [label["score"] for label in (*document["entities"], *document["relations"]) if "score" in label]:
        prediction["score"] = round(fmean(scores), 4)
    return {"data": data, "predictions": [prediction]}


def _build_results(document: Document) -> list[dict[str, Any]]:
    spans, relations = split_fragments(document)
    results: list[dict[str, Any]] = []
    for span in spans:
        (start, end), region = span["offsets"][0], {"id": f"T{span['id']}", "to_name": _TEXT_TAG}
        value = {"start": start, "end": end, "text": span["text"]}  # Label Studio counts code points
        score = {"score": span["score"]} if "score" in span else {}
        results.append(
            region | {"from_name": _LABELS_TAG, "type": "labels", "value": value | {"labels": [span["type"]]}} | score
        )
        results += [
            region
            | {"from_name": attribute["name"], "type": "choices", "value": value | {"choices": [attribute["value"]]}}
            for attribute in span["attributes"]
        ]
    # Label Studio has one relation for a pair of regions, with any number of labels.
    labels_by_pair: dict[tuple[str, str], list[str]] = {}
    for relation in relations:
        labels_by_pair.setdefault((relation["head"], relation["tail"]), []).append(relation["type"])
    return results + [
        {"type": "relation", "from_id": f"T{head}", "to_id": f"T{tail}", "direction": "right", "labels": labels}
        for (head, tail), labels in labels_by_pair.items()
    ]
