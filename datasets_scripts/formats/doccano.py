"""doccano's JSONL, and other records with plain spans such as `[start, end, label]`."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import IO, Any

from clinrel.datasets_scripts.formats.documents_jsonl import serialize_json
from clinrel.datasets_scripts.formats.fragments import BLANK_SPAN_NOTE, get_provenance, merge_fragments, split_fragments
from clinrel.datasets_scripts.formats.offsets import ASTRAL_CHARACTER, parse_offset, trim_span
from clinrel.datasets_scripts.reading import ReadReport
from clinrel.modeling.documents import ClinrelError, Document, Entity, Span

type Record = dict[str, Any]

_SPAN_FIELDS = ("entities", "label", "labels", "annotations", "spans")
_GENERATOR = "clinrel"
# doccano has no attributes, so a record that clinrel wrote has them in the label: Symptom[Negated][Grade=2].
_ATTRIBUTE = re.compile(r"\[([^][=]+)(?:=([^][]+))?\]")


def parse_record(record: Record, text: str, report: ReadReport) -> Record | None:
    """Return the labels of `record`, or None if it has no field of spans."""
    if (field := _find_span_field(record, report)) is None:
        return None
    spans = [_normalize_span(span) for span in record[field]]
    if not spans and text.strip() and not isinstance(record.get("provenance"), dict):
        report.unconfirmed_empty_count += 1  # doccano also exports the texts that nobody opened
    entities, ids, blank_ids = [], {}, set()
    for number, (span, (start, end)) in enumerate(
        zip(spans, _convert_offsets(record, field, text, report), strict=True), 1
    ):
        if 0 <= start < end <= len(text):  # `parse_document` rejects the others
            if text[start:end].isspace():
                report.counts[BLANK_SPAN_NOTE] += 1
                blank_ids.add(str(span.get("id")))
                continue
            start, end = trim_span(start, end, text[start:end])
            if _count_invalid_edges([(start, end)], text):
                report.counts["spans that split a word, as when the text changed after labelling"] += 1
        if isinstance(span["label"], int):
            report.counts["spans whose label is a number, as in exports of doccano 1.0"] += 1
        entity = {"id": f"T{number}", "type": span["label"], "offsets": [[start, end]], "attributes": []}
        entities.append(entity | _parse_label(span["label"]) if record.get("generator") == _GENERATOR else entity)
        ids[str(span.get("id"))] = entity["id"]
    # With spans in another field, `relations` belongs to the imported `entities`.
    links = (record.get("relations") if field == "entities" or "entities" not in record else None) or []
    links = [{"from_id": link.get("head"), "to_id": link.get("tail")} | link for link in links]
    relations = [
        {"type": link["type"], "head": ids.get(str(link["from_id"]), "?"), "tail": ids.get(str(link["to_id"]), "?")}
        for link in links
        if blank_ids.isdisjoint(map(str, (link["from_id"], link["to_id"])))
    ]
    return merge_fragments(entities, relations)


def write_doccano(documents: Iterable[Document], stream: IO[bytes]) -> None:
    """Write records for a sequence labelling project with relations. doccano exports their other fields unchanged."""
    for document in documents:
        spans, relations = split_fragments(document)
        astral_indices = [match.start() for match in re.finditer(ASTRAL_CHARACTER, document["text"])]
        entities = []
        for span in spans:
            start, end = (offset + bisect_left(astral_indices, offset) for offset in span["offsets"][0])
            entities.append(
                {"id": int(span["id"]), "label": _format_label(span), "start_offset": start, "end_offset": end}
            )
        provenance = get_provenance(document) or ({"annotator": "human"} if document.get("entities") == [] else None)
        record = {
            "id": document["id"],
            "text": document["text"],
            "generator": _GENERATOR,
            "provenance": provenance,
            "meta": document.get("meta", {}),
            "entities": entities,
            "relations": [
                {"id": number, "from_id": int(link["head"]), "to_id": int(link["tail"]), "type": link["type"]}
                for number, link in enumerate(relations, 1)
            ],
        }
        stream.write(f"{serialize_json(record)}\n".encode())


def _format_label(entity: Entity) -> str:
    suffixes = (a["name"] if a["value"] == "true" else f"{a['name']}={a['value']}" for a in entity["attributes"])
    return entity["type"] + "".join(f"[{suffix}]" for suffix in sorted(suffixes))


def _parse_label(label: str) -> Record:
    attributes = [{"name": name, "value": value or "true"} for name, value in _ATTRIBUTE.findall(label)]
    return {"type": _ATTRIBUTE.sub("", label), "attributes": attributes}


def _is_span(item: Any) -> bool:
    if isinstance(item, dict):
        return "start_offset" in item or ({"start", "end", "label"} <= item.keys() and "type" not in item)
    return isinstance(item, list) and len(item) == 3


def _normalize_span(span: Any) -> Record:
    if isinstance(span, list):
        span = dict(zip(("start", "end", "label"), span, strict=True))
    start, end = (parse_offset(span.get(f"{side}_offset", span.get(side))) for side in ("start", "end"))
    return {**span, "start": start, "end": end}


def _find_span_field(record: Record, report: ReadReport) -> str | None:
    """Return the field of the spans. doccano writes it after the imported fields, which can hold earlier labels."""
    fields = [name for name in record if name in _SPAN_FIELDS and isinstance(record[name], list)]
    filled = [name for name in fields if record[name] and _is_span(record[name][0])]
    # Only the fields of current doccano mean "no entities" when they are empty.
    current = [name for name in fields if name in _SPAN_FIELDS[:3] or "annotationapprover" in record]
    is_export = "comments" in record or record.get("generator") == _GENERATOR
    if current and not record[current[-1]] and (is_export or ("entities" not in record and not filled)):
        selected = current[-1]
    elif filled and not (record.get("entities") and "entities" not in filled and filled[-1] not in current):
        selected = filled[-1]
    else:
        return None
    for name in fields:
        if name != selected and record[name]:
            report.counts[f'doccano records whose "{name}" was superseded by "{selected}"'] += 1
    return selected


def _convert_offsets(record: Record, field: str, text: str, report: ReadReport) -> list[Span]:
    """Return the spans in code points. doccano counts UTF-16 units, Python counts code points, and neither quotes."""
    spans = [(span["start"], span["end"]) for span in map(_normalize_span, record[field])]
    pair_offsets = [match.start() + index for index, match in enumerate(re.finditer(ASTRAL_CHARACTER, text))]
    decoded = [(start - bisect_left(pair_offsets, start), end - bisect_left(pair_offsets, end)) for start, end in spans]
    if decoded != spans:
        low_surrogates = {offset + 1 for offset in pair_offsets}
        split_pair_count = sum(offset in low_surrogates for span in spans for offset in span)
        # Positive evidence favours UTF-16.
        evidence = _count_invalid_edges(spans, text) - _count_invalid_edges(decoded, text) - split_pair_count
        if not evidence and ("comments" in record or "start_offset" in record[field][0]):
            evidence = 1
        elif not evidence and field in ("label", "labels") and isinstance(record.get("id"), int):
            # Both doccano before 1.8 and scripts that prepare its input write this layout.
            evidence = _count_punctuation_edges(spans, text) - _count_punctuation_edges(decoded, text)
            if not evidence:
                raise ClinrelError(
                    "its offsets can count code points or UTF-16 units, which differ in this text; rename "
                    f'"{field}" to "entities" for code points, or add "Comments": [] if doccano wrote it'
                )
        if evidence > 0:
            report.counts["texts whose offsets were read as UTF-16 units"] += 1
            _reject_grapheme_offsets(spans, decoded, text)
            return decoded
    _reject_grapheme_offsets(spans, spans, text)
    return spans


def _count_invalid_edges(spans: Sequence[Span], text: str) -> int:
    """Count the offsets that lie past the text or within an ASCII word."""
    offsets = [offset for span in spans for offset in span]
    pairs = (text[offset - 1 : offset + 1] for offset in offsets if 0 < offset < len(text))
    return sum(offset > len(text) for offset in offsets) + sum(pair.isascii() and pair.isalnum() for pair in pairs)


def _count_punctuation_edges(spans: Sequence[Span], text: str) -> int:
    return sum(not edge.isalnum() for start, end in spans for edge in (text[start : start + 1], text[end - 1 : end]))


def _reject_grapheme_offsets(original: Sequence[Span], converted: Sequence[Span], text: str) -> None:
    """Raise if the spans match only when CRLF is one character. An export does not record that project setting."""
    graphemes = text.replace("\r\n", "\n")
    if _count_invalid_edges(converted, text) and not any(
        end > len(graphemes) or any(re.fullmatch(r"\w\w", graphemes[edge - 1 : edge + 1]) for edge in (start, end))
        for start, end in original
    ):
        raise ClinrelError(
            'its labels split words unless counted as by doccano\'s "Count grapheme clusters as one character"; '
            "in the export's text, replace each \\r\\n with \\n"
        )
