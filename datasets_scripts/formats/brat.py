"""Parser for Brat standoff: a `.txt` file and its `.ann` file."""

import re
from collections import Counter
from itertools import product
from pathlib import Path

from clinrel.datasets_scripts.formats.brat_manifest import ManifestEntry, compute_sha256
from clinrel.datasets_scripts.formats.decoding import BOM
from clinrel.datasets_scripts.formats.offsets import Quote, locate_quotes
from clinrel.datasets_scripts.formats.sources import ReadResults, Source
from clinrel.datasets_scripts.reading import ReadReport, ValidationIssue
from clinrel.modeling.documents import Document, Entity, Relation, make_entity
from clinrel.modeling.provenance import mark_prediction

PREDICTION_NOTE = "clinrel prediction "  # followed by the label digest
UNPREFIXED_CONCEPT = "ID:"  # Brat requires DATABASE:ID

_FRAGMENT = r"[0-9]{1,12} +[0-9]{1,12}"
_ENTITY = re.compile(rf"(\S+) +({_FRAGMENT}(?: *; *{_FRAGMENT})*)[ \t](.+)")
_NORMALIZATION = re.compile(r"\S+\s+(\S+)\s+(\S+)\s*(.*)")
_ID = re.compile(r"[TREAMN#]\S*|\*")
# A quote can contain a form feed, U+2028, or the carriage return of a CRLF, so `splitlines` is unsuitable.
_LINE_BREAK = re.compile(r"\r{0,2}\n|\r(?=[TREAMN#*](?:\S{0,20}\t|\d{0,20} +\S+ \S*\d))")
_UNREAD_KINDS = {"E": "events", "#": "notes", "*": "equivalences"}


def parse_brat(
    source: Source, standoff: str, text: str, entry: ManifestEntry | None, report: ReadReport
) -> ReadResults:
    """Yield the issues of the `.ann` file `source`, then its document unless they invalidate it.

    `text` keeps its carriage returns and its BOM, as in Brat, so that offsets are valid for the file on disk.
    """
    parser = _StandoffParser(standoff, text)
    if 2 * len(parser.entities) < parser.expected_entity_count:
        line = min(parser.issues)
        yield source.create_issue(
            line,
            f"only {len(parser.entities)} of {parser.expected_entity_count} entities match "
            f"{Path(source.location).stem}.txt (this line: {parser.issues[line]}); restore the text that was "
            "labelled, or label it again",
        )
        return
    for line, message in sorted(parser.issues.items()):
        yield ValidationIssue(source.location, line, f"{message}; correct or delete the line", whole_document=False)
    report.counts.update(parser.counts)
    entities = list(parser.entities.values())
    document: Document = {"id": source.id, "text": text, "entities": entities, "relations": parser.relations}
    if parser.prediction_digest:
        document = mark_prediction(document, parser.prediction_digest)
    elif entry and entry.provenance:
        document["provenance"] = entry.provenance
    elif entry and entry.is_legacy and entry.sha256 == compute_sha256(standoff.replace("\r\n", "\n").encode()):
        report.counts["unedited Brat files from clinrel 0.1, assumed to be predictions"] += 1
        document = mark_prediction(document)
    elif not entities and text.strip():  # Brat creates an empty .ann file for every text
        report.unconfirmed_empty_count += 1
    yield document


def find_sibling_file(path: Path, suffix: str) -> Path | None:
    """Return the file with the stem of `path` and `suffix` in any case. A broken link counts, so it is reported."""
    spellings = product(*zip(suffix.lower(), suffix.upper(), strict=True))
    siblings = (path.with_suffix("." + "".join(letters)) for letters in spellings)
    return next((sibling for sibling in siblings if sibling.is_file() or sibling.is_symlink()), None)


class _StandoffParser:
    """The annotations of one `.ann` file, and a message for each invalid line. A message never quotes the line."""

    def __init__(self, standoff: str, text: str) -> None:
        self.entities: dict[str, Entity] = {}
        self.relations: list[Relation] = []
        self.issues: dict[int, str] = {}
        self.counts: Counter[str] = Counter()
        self.expected_entity_count = 0
        self.prediction_digest: str | None = None
        self._lines: dict[str, tuple[int, str]] = {}  # id -> line number, rest of the line
        self._ambiguous_ids: set[str] = set()
        self._triggers: dict[str, Entity] = {}
        self._attribute_values: dict[tuple[str, str], str] = {}  # entity id, attribute name -> value
        self._index_lines(standoff)
        self._parse_entities(text)
        parsers = {"E": self._parse_event, "R": self._parse_relation, "AM": self._parse_attribute}
        for kinds, parse in (parsers | {"N": self._parse_normalization}).items():
            for key, line, body in self._select_lines(kinds):
                parse(key, line, body)

    def _index_lines(self, standoff: str) -> None:
        for line, content in enumerate(_LINE_BREAK.split(standoff), 1):
            fields = content.lstrip(BOM).split(maxsplit=1)
            if not fields:
                continue
            key, body = fields[0], "".join(fields[1:]).rstrip()
            if not _ID.fullmatch(key):
                self.issues[line] = "not a Brat annotation, which starts with T, R, E, A, M, N, # or *"
                self.expected_entity_count += 1
            elif key[0] == "#" and (note := re.search(rf"\s{PREDICTION_NOTE}([0-9a-f]+)", body)):
                self.prediction_digest = note[1]
            elif key[0] in "#*":
                self.counts[_UNREAD_KINDS[key[0]]] += 1
            elif self._lines.setdefault(key, (line, body))[1] != body:
                self.issues[line] = f"line {self._lines[key][0]} has the same id, so neither can be used"
                self._ambiguous_ids.add(key)
        self.expected_entity_count += sum(key[0] == "T" for key in self._lines)

    def _select_lines(self, kinds: str) -> list[tuple[str, int, str]]:
        return [(key, *rest) for key, rest in self._lines.items() if key[0] in kinds and key not in self._ambiguous_ids]

    def _parse_entities(self, text: str) -> None:
        labels, quotes = [], []
        for key, line, body in self._select_lines("T"):
            if not (match := _ENTITY.fullmatch(body)):
                self.issues[line] = "an entity needs the form ID<tab>TYPE START END<tab>TEXT"
                continue
            fragments = [(int(start), int(end)) for start, end in map(str.split, match[2].split(";"))]
            if any(start >= end for start, end in fragments):
                self.issues[line] = "a span must end after it starts"
                continue
            labels.append((key, line, match[1]))
            quotes.append(Quote(fragments, match[3]))
        for (key, line, entity_type), result in zip(labels, locate_quotes(text, quotes), strict=True):
            if isinstance(result, str):
                self.issues[line] = result
            else:
                self.entities[key] = make_entity(key, entity_type, result, text)

    def _parse_event(self, key: str, line: int, body: str) -> None:
        fields = body.split()
        trigger_id = fields[0].rpartition(":")[2] if fields and ":" in fields[0] else ""
        if not trigger_id.startswith("T"):
            self.issues[line] = "an event needs the form ID<tab>TYPE:TRIGGER ROLE:ID ..."
        elif targets := self._resolve_ids(line, trigger_id):
            self._triggers[key] = targets[0]
            self.counts[_UNREAD_KINDS["E"]] += 1

    def _parse_relation(self, key: str, line: int, body: str) -> None:
        fields = body.split()
        if len(fields) != 3 or not all(":" in argument for argument in fields[1:]):
            self.issues[line] = "a relation needs the form ID<tab>TYPE Arg1:ID Arg2:ID"
            return
        (first_role, head), (second_role, tail) = (argument.rsplit(":", 1) for argument in fields[1:])
        if first_role.lower() == "arg2" or second_role.lower() == "arg1":
            head, tail = tail, head
        if arguments := self._resolve_ids(line, head, tail):
            self.relations.append({"type": fields[0], "head": arguments[0]["id"], "tail": arguments[1]["id"]})

    def _parse_attribute(self, key: str, line: int, body: str) -> None:
        fields = body.split()
        if len(fields) < 2:
            self.issues[line] = "an attribute needs the form ID<tab>NAME TARGET [VALUE]"
        elif targets := self._resolve_ids(line, fields[1]):
            entity, name, value = targets[0], fields[0], " ".join(fields[2:]) or "true"
            previous = self._attribute_values.get((entity["id"], name))
            if previous is None:
                self._attribute_values[entity["id"], name] = value
                entity["attributes"].append({"name": name, "value": value})
            elif previous != value and fields[1] in self._triggers:  # several events can share a trigger
                self.counts["event attributes that differ on one trigger"] += 1
            elif previous != value:
                self.issues[line] = "the entity already has another value of this attribute"

    def _parse_normalization(self, key: str, line: int, body: str) -> None:
        if not (match := _NORMALIZATION.fullmatch(body)):
            self.issues[line] = "a normalization needs the form ID<tab>Reference TARGET DATABASE:ID<tab>NAME"
        elif targets := self._resolve_ids(line, match[1]):
            concept_id = match[2].removeprefix(UNPREFIXED_CONCEPT) or match[2]
            targets[0].setdefault("concepts", []).append({"id": concept_id, "name": match[3] or targets[0]["text"]})

    def _resolve_ids(self, line: int, *keys: str) -> list[Entity]:
        """Return the entities that `keys` refer to, or an empty list. An event resolves to its trigger."""
        entities = [entity for key in keys if (entity := self.entities.get(key) or self._triggers.get(key))]
        if len(entities) == len(keys):
            return entities
        if any(key not in self._lines for key in keys):
            self.issues[line] = "it refers to an id that no line of the file defines"
        elif any(key[0] in "RAMN" for key in keys):
            self.counts["annotations of relations or attributes"] += 1
        else:
            self.counts["annotations that depend on an invalid line"] += 1
        return []
