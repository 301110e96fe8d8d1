"""Assembly of entities and relations into findings: 头身强痛 gives 头痛 and 身痛, both 强."""

import re
from collections import defaultdict
from dataclasses import asdict, dataclass, field

from .documents import Document, Entity, Finding, get_extent
from .schema import Schema
from .sections import Sections
from .words import UNSPACED

_UNSPACED = re.compile(f"[{UNSPACED}]")


STATUSES = ("present", "absent", "uncertain", "historical", "hypothetical", "family", "unknown")
CHANGES = ("resolved", "improved", "unchanged", "worsened")
# Status roles in order of precedence. A relative's denied symptom says nothing about the patient, so it is `family`.
STATUS_ROLES = ("family", "hypothetical", "absent", "historical", "uncertain")


@dataclass
class Roles:
    """The mapping from schema labels to the fields of a finding.

    `symptom`, `body` and `severity` list entity types. `links` lists the relation types that join them, in either
    direction; empty means any type. The other roles list attributes of the symptom, as `NAME=VALUE`, or as `NAME` for
    any value except "false" and "no".
    """

    symptom: list[str] = field(default_factory=list)
    body: list[str] = field(default_factory=list)
    severity: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)
    uncertain: list[str] = field(default_factory=list)
    historical: list[str] = field(default_factory=list)
    hypothetical: list[str] = field(default_factory=list)
    family: list[str] = field(default_factory=list)
    improved: list[str] = field(default_factory=list)
    worsened: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    resolved: list[str] = field(default_factory=list)

    def find_unmatched_roles(self, schema: Schema) -> list[str]:
        """Return the non-empty roles that have no label in `schema`."""
        attributes = {
            label
            for name, attribute in schema.attributes.items()
            if set(attribute["types"]) & set(self.symptom)
            for value in attribute["values"]
            for label in _get_attribute_labels(name, value)
        }
        schema_labels = {"links": set(schema.relations), **dict.fromkeys((*STATUS_ROLES, *CHANGES), attributes)}
        return [
            role
            for role, labels in asdict(self).items()
            if labels and schema_labels.get(role, set(schema.entity_types)).isdisjoint(labels)
        ]

    def marks_negation(self, schema: Schema) -> bool:
        """Return whether `schema` has a label of the `absent` role."""
        return bool(self.absent) and "absent" not in self.find_unmatched_roles(schema)

    def get_status(self, symptom: Entity, marks_negation: bool) -> str:
        """Return the status that the attributes of `symptom` give."""
        return self.get_status_and_change(symptom, marks_negation)[0]

    def get_status_and_change(self, symptom: Entity, marks_negation: bool) -> tuple[str, str | None]:
        """Return a consistent pair: `resolved` implies `absent`, and the other changes imply `present`."""
        labels = {
            label for item in symptom["attributes"] for label in _get_attribute_labels(item["name"], item["value"])
        }
        status = next((role for role in STATUS_ROLES if labels.intersection(getattr(self, role))), None)
        change = next((role for role in CHANGES if labels.intersection(getattr(self, role))), None)
        if change == "resolved" and status in (None, "absent", "uncertain"):
            return "absent", change
        if status:
            return status, None
        return ("present" if marks_negation or change else "unknown"), change


def assemble_findings(document: Document, roles: Roles, marks_negation: bool) -> list[Finding]:
    """Return one finding per symptom and body area, in text order.

    If `marks_negation` is false, a symptom without a status attribute is `unknown`, not `present`.
    A history, treatment or denial section overrides `present`, `uncertain` and `unknown`.
    """
    entities = {entity["id"]: entity for entity in document["entities"] if _is_finding_part(entity, roles)}
    neighbors: defaultdict[str, dict[str, Entity]] = defaultdict(dict)
    for relation in document["relations"]:
        is_link = not roles.links or relation["type"] in roles.links
        if is_link and relation["head"] in entities and relation["tail"] in entities:
            neighbors[relation["head"]][relation["tail"]] = entities[relation["tail"]]
            neighbors[relation["tail"]][relation["head"]] = entities[relation["head"]]
    sections = Sections(document["text"])
    findings: list[Finding] = []
    for symptom in sorted((entity for entity in entities.values() if entity["type"] in roles.symptom), key=get_extent):
        linked = sorted(neighbors[symptom["id"]].values(), key=get_extent)
        severities = [entity for entity in linked if entity["type"] in roles.severity]
        bodies: list[Entity | None] = [entity for entity in linked if entity["type"] in roles.body]
        start = get_extent(symptom)[0]
        status, change = roles.get_status_and_change(symptom, marks_negation)
        status, change = _apply_section_status(status, change, sections.get_status(start))
        findings += [
            {
                "text": _join_body_and_symptom(body["text"] if body else "", symptom["text"]),
                "symptom": symptom["text"],
                "body": body["text"] if body else None,
                "severity": [severity["text"] for severity in severities],
                "status": status,
                "change": change,
                "section": sections.get_heading(start),
                "entities": [entity["id"] for entity in (symptom, body, *severities) if entity],
            }
            for body in bodies or [None]
        ]
    return findings


def _apply_section_status(status: str, change: str | None, section_status: str | None) -> tuple[str, str | None]:
    """Return the status and change of a symptom in a section that imposes `section_status`."""
    if section_status is None or status == "family":
        return status, change
    if section_status == "family" or (section_status == "historical" and change == "resolved"):
        return section_status, None
    if status in ("absent", "hypothetical", "historical") and section_status != "absent":
        return status, change
    return section_status, change if change == "resolved" else None


def _is_finding_part(entity: Entity, roles: Roles) -> bool:
    """Return false for a symptom or body area that is only punctuation. A severity may be, as in 压痛(++)."""
    return entity["type"] in roles.severity or any(map(str.isalnum, entity["text"]))


def _get_attribute_labels(name: str, value: str) -> list[str]:
    return [f"{name}={value}"] if value.lower() in ("false", "no") else [name, f"{name}={value}"]


def _join_body_and_symptom(body: str, symptom: str) -> str:
    if _UNSPACED.match(symptom):
        return symptom if symptom.startswith(body) else body + symptom
    return symptom if f" {body} " in f" {symptom} " else f"{body} {symptom}".strip()
