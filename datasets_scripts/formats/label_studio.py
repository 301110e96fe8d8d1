"""Parser for Label Studio's tasks."""

import re
from collections import Counter, defaultdict
from itertools import product
from typing import Any

from clinrel.datasets_scripts.formats.fragments import BLANK_SPAN_NOTE, merge_fragments
from clinrel.datasets_scripts.formats.offsets import ASTRAL_CHARACTER, Quote, locate_quotes, parse_offset, trim_span
from clinrel.modeling.documents import ClinrelError
from clinrel.modeling.parsing import parse_provenance

type Record = dict[str, Any]

UNNAMED_RELATION = "related_to"
UNSUBMITTED_NOTE = "Label Studio tasks that nobody submitted, read as predictions"
_UNSUPPORTED_REGIONS = {"hypertextlabels", "paragraphlabels", "taxonomy"}
_URL = re.compile(r"([a-z][a-z0-9-]+://|/data/)\S+")


def is_task(record: Record) -> bool:
    return isinstance(record.get("data"), dict) and "text" not in record


def normalize_task(record: Record) -> Record:
    """Convert the layout of a target storage, an annotation that contains its task, to that of an export."""
    task = record.get("task")
    is_stored = isinstance(task, dict) and is_task(task) and "result" in record
    return record["task"] | {"annotations": [record]} if is_stored else record


def parse_task(task: Record, text: str, counts: Counter[str]) -> Record:
    """Return the labels of the ground truth or the latest annotation, or else the prediction that clinrel wrote."""
    provenance = parse_provenance(task["data"].get("provenance"))
    predictions = [item for item in task.get("predictions") or [] if isinstance(item, dict)]  # exports can list ids
    annotations = task.get("annotations") or task.get("completions") or []
    submitted = [item for item in annotations if not item.get("was_cancelled") and not item.get("skipped")]
    if len(submitted) < len(annotations):
        counts["cancelled Label Studio annotations"] += len(annotations) - len(submitted)
    if not submitted:
        if provenance and predictions and not annotations:
            counts[UNSUBMITTED_NOTE] += 1
            return _parse_results(predictions[0]["result"], text, counts) | {"provenance": {"annotator": "model"}}
        return {}
    if len(submitted) > 1:
        counts["Label Studio annotations superseded by the ground truth or a later one"] += len(submitted) - 1
    annotation = max(
        reversed(submitted),
        key=lambda item: (bool(item.get("ground_truth")), str(item.get("updated_at") or item.get("created_at") or "")),
    )
    if annotation.get("ground_truth"):
        provenance = provenance and {"annotator": "human"}
    elif not provenance and _is_unchanged_prediction(annotation, predictions):
        provenance = {"annotator": "model"}
    return _parse_results(annotation["result"], text, counts) | {"provenance": provenance}


def parse_minimal_task(record: Record, text: str, counts: Counter[str]) -> Record | None:
    """Return the labels of a JSON-MIN task, which lists regions under the name of their control, or None."""
    items = (item for value in record.values() if isinstance(value, list) for item in value)
    regions = [item for item in items if isinstance(item, dict) and {"start", "labels"} <= item.keys()]
    if not regions:
        return None
    counts["Label Studio JSON-MIN tasks (that format has no relations)"] += 1
    return _parse_results([{"id": index, "value": region} for index, region in enumerate(regions)], text, counts)


def _is_unchanged_prediction(annotation: Record, predictions: list[Record]) -> bool:
    """Return whether another model's prediction was submitted as it was. The editor records each region's origin."""
    results = annotation["result"]
    regions = [result for result in results if "value" in result]
    if not regions or any(region.get("origin") != "prediction" for region in regions):
        return False
    originals = [item["result"] for item in (annotation.get("prediction"), *predictions) if item and "result" in item]
    return not originals or any(len(original) == len(results) for original in originals)


def _parse_results(results: list[Record], text: str, counts: Counter[str]) -> Record:
    entities_by_region = _parse_regions(results, text, counts)
    entities = [entity for group in entities_by_region.values() for entity in group]
    relations = []
    for result in results:
        value = result.get("value", {})
        if result.get("type") == "relation":
            ends = entities_by_region[result["from_id"]], entities_by_region[result["to_id"]]
            if not all(ends):
                counts["Label Studio relations to a region without a label"] += 1
            elif not result.get("labels"):
                counts[f"Label Studio relations without a label, read as {UNNAMED_RELATION}"] += 1
            directions = {"right": [ends], "left": [ends[::-1]], "bi": [ends, ends[::-1]]}
            relations += [
                {"type": label, "head": head["id"], "tail": tail["id"]}
                for heads, tails in directions[result.get("direction") or "right"]
                for label, head, tail in product(result.get("labels") or [UNNAMED_RELATION], heads, tails)
            ]
        elif value.get("choices") and "start" in value and entities_by_region[result.get("id")]:
            for entity in entities_by_region[result.get("id")]:
                entity["attributes"].append({"name": result["from_name"], "value": "+".join(value["choices"])})
        elif not ("start" in value and "labels" in value):
            counts["Label Studio results other than spans, their choices and relations"] += 1
    return merge_fragments(entities, relations)


def _parse_regions(results: list[Record], text: str, counts: Counter[str]) -> defaultdict[Any, list[Record]]:
    """Return the entities by region id. A region has one entity for each of its labels."""
    spans = [result for result in results if "start" in result.get("value", {}) and "labels" in result["value"]]
    span_ids = {span.get("id") for span in spans}
    for result in results:  # if they were skipped, the text would seem to have no entities
        if (
            result.get("type") in _UNSUPPORTED_REGIONS
            and "start" in result["value"]
            and result.get("id") not in span_ids
        ):
            raise ClinrelError(f"regions of the type {result['type']} are not supported; label a <Text> with <Labels>")
    if spans and _URL.fullmatch(text):
        raise ClinrelError("the task holds the URL of its text; replace the URL with the text")
    quoted = [(span, quote) for span in spans if (quote := _build_quote(span["value"], text))]
    if len(quoted) < len(spans):
        counts[BLANK_SPAN_NOTE] += len(spans) - len(quoted)
    locations = locate_quotes(text, [quote for _, quote in quoted])
    entities: defaultdict[Any, list[Record]] = defaultdict(list)
    entity_count = 0
    for number, ((span, _), location) in enumerate(zip(quoted, locations, strict=True), 1):
        if isinstance(location, str):
            raise ClinrelError(f"region {number}: {location}; label it again, or set `text_columns` to its text")
        if not span["value"]["labels"]:
            counts["Label Studio regions without a label"] += 1
        offsets = [trim_span(start, end, text[start:end]) for start, end in location]
        for label in span["value"]["labels"]:
            entity_count += 1
            entity = {"id": f"T{entity_count}", "type": label, "offsets": offsets, "attributes": []}
            entities[span.get("id")].append(entity)
    return entities


def _build_quote(value: Record, text: str) -> Quote | None:
    """Return the trimmed span and text of a region, or None if it is only whitespace."""
    start, end, quoted = parse_offset(value["start"]), parse_offset(value["end"]), value.get("text")
    if not quoted:  # with saveTextResult="no"
        quoted = text[start:end]
    elif quoted != text[start:end]:  # a line break is quoted as a backslash and an n
        quoted = quoted.replace("\\n", "\n")
    is_utf16_span = end - start == len(quoted) + len(re.findall(ASTRAL_CHARACTER, quoted)) > len(quoted)
    if end > len(text) and not is_utf16_span and quoted.strip() == text[start:].strip() != "":
        end, quoted = len(text), text[start:]  # a selection can be dragged past the last character
    return None if quoted.isspace() else Quote([trim_span(start, end, quoted)], quoted.strip())
