"""The inline markup of the starter corpora, from which code derives the offsets.

A line `## ID` starts a document. A mention is `{TEXT|CODE}`. After the code may come a number that names the mention
within its document, `!` if it is negated, `/` with a status or a change, and `>` with the numbers of its Arg2s. The two
types imply the relation:

    {头|b1}{身|b2}{强|d>3}{痛|s3>1,2}，无{发热|s!}，仍{咳嗽|s/unchanged}
"""

import re
from collections.abc import Iterator
from pathlib import Path

from clinrel.modeling.documents import ClinrelError, Document, Entity, Relation, make_entity

ENTITY_CODES = {
    "Di": "Disease",
    "Dr": "Drug",
    "It": "Item",
    "Pr": "Procedure",
    "Se": "Severity",
    "Sy": "Symptom",
    "b": "部位",
    "d": "程度",
    "s": "症状",
}
RELATIONS = {
    ("Disease", "Drug"): "Disease_Drug",
    ("Disease", "Item"): "Disease_Item",
    ("Disease", "Procedure"): "Disease_Procedure",
    ("Disease", "Severity"): "Disease_Severity",
    ("Severity", "Drug"): "Severity_Drug",
    ("Symptom", "Drug"): "Symptom_Drug",
    ("症状", "部位"): "位于",
    ("程度", "症状"): "描述",
}
ATTRIBUTE_NAMES = {
    **dict.fromkeys(("uncertain", "historical", "hypothetical", "family"), "Status"),
    **dict.fromkeys(("improved", "worsened", "unchanged", "resolved"), "Change"),
}
_MENTION = re.compile(
    rf"\{{([^{{}}|\n]+)\|({'|'.join(ENTITY_CODES)})(\d*)(!?)(?:/({'|'.join(ATTRIBUTE_NAMES)}))?(?:>(\d+(?:,\d+)*))?\}}"
)


def read_markup(path: Path) -> Iterator[Document]:
    _, *parts = re.split(r"^## (\S+)\n", path.read_text("utf-8"), flags=re.MULTILINE)
    for document_id, marked in zip(parts[::2], parts[1::2], strict=True):
        yield parse_markup(document_id, marked.strip())


def parse_markup(document_id: str, marked: str) -> Document:
    text = _MENTION.sub(r"\1", marked)
    if re.search(r"[{}]", text):
        raise ClinrelError(f"{document_id}: a mention is not of the form {{TEXT|CODE}}")
    entities: list[Entity] = []
    named: dict[str, Entity] = {}
    links: list[tuple[Entity, str]] = []
    markup_length = 0
    for match in _MENTION.finditer(marked):
        words, code, number, negated, value, targets = match.groups("")
        start = match.start() - markup_length
        markup_length += len(match[0]) - len(words)
        entity = make_entity(f"T{len(entities) + 1}", ENTITY_CODES[code], [(start, start + len(words))], text)
        if negated:
            entity["attributes"].append({"name": "Negated", "value": "true"})
        if value:
            entity["attributes"].append({"name": ATTRIBUTE_NAMES[value], "value": value})
        if number and named.setdefault(number, entity) is not entity:
            raise ClinrelError(f"{document_id}: two mentions have the number {number}")
        entities.append(entity)
        links += [(entity, target) for target in targets.split(",") if target]
    relations: list[Relation] = []
    for head, number in links:
        if number not in named or (head["type"], named[number]["type"]) not in RELATIONS:
            raise ClinrelError(f"{document_id}: >{number} names no mention that a {head['type']} can point to")
        tail = named[number]
        relations.append({"type": RELATIONS[head["type"], tail["type"]], "head": head["id"], "tail": tail["id"]})
    return {"id": document_id, "text": text, "entities": entities, "relations": relations}
