"""Small labelled documents for tests."""

import re

from clinrel.modeling.documents import make_entity
from clinrel.modeling.findings import CHANGES, STATUS_ROLES, Roles, assemble_findings


def make_annotated_document(text, entities=(), relations=(), negated=(), document_id="n1", **fields):
    """Entities are (type, fragment...) and get the ids T1, T2...; relations are (type, 1, 2[, score])."""
    annotations = [
        make_entity(
            f"T{number}",
            label,
            [(text.index(fragment), text.index(fragment) + len(fragment)) for fragment in fragments],
            text,
        )
        for number, (label, *fragments) in enumerate(entities, 1)
    ]
    for number in negated:
        annotations[number - 1]["attributes"].append({"name": "Negated", "value": "true"})
    relation_records = [
        {"type": label, "head": f"T{head}", "tail": f"T{tail}"} | ({"score": score[0]} if score else {})
        for label, head, tail, *score in relations
    ]
    return {"id": document_id, "text": text, "entities": annotations, "relations": relation_records, **fields}


def make_finding(symptom, body, status, entities, severity=(), section=None):
    fields = {"symptom": symptom, "body": body, "status": status, "severity": list(severity), "section": section}
    return {"text": (body or "") + symptom, "entities": entities, **fields}


def make_tcm_note():
    entities = [("部位", "头"), ("部位", "身"), ("程度", "强"), ("症状", "痛"), ("症状", "发热")]
    relations = [("位于", 4, 1, 0.97), ("位于", 4, 2, 0.6), ("描述", 3, 4, 0.8)]
    findings = [
        make_finding("痛", "头", "present", ["T4", "T1", "T3"], ["强"], "主诉"),
        make_finding("痛", "身", "present", ["T4", "T2", "T3"], ["强"], "主诉"),
        make_finding("发热", None, "absent", ["T5"], section="主诉"),
    ]
    return make_annotated_document("主诉：头身强痛。无发热。", entities, relations, negated=[5], findings=findings)


def make_visit_note(marked, document_id="p1", **meta):
    """Build a document with findings from `<SYMPTOM[ STATUS OR CHANGE][ SEVERITY]>` mentions, as a model would."""
    text, entities, relations = "", [], []
    for index, part in enumerate(re.split("[<>]", marked)):
        symptom, *labels = part.split(" ") if index % 2 else [part]
        start, text = len(text), text + symptom
        if index % 2:
            entity = make_entity(f"T{index}", "S", [(start, len(text))], text)
            entities.append(entity)
            for label in labels:
                if label.isascii():
                    entity["attributes"].append({"name": label, "value": "true"})
                else:
                    text += label
                    entities.append(make_entity(f"D{len(text)}", "D", [(len(text) - len(label), len(text))], text))
                    relations.append({"type": "R", "head": entities[-1]["id"], "tail": entity["id"]})
    document = {"id": document_id, "text": text, "entities": entities, "relations": relations, "meta": meta}
    roles = Roles(symptom=["S"], severity=["D"], **{role: [role] for role in (*STATUS_ROLES, *CHANGES)})
    return document | {"findings": assemble_findings(document, roles, marks_negation=True)}
