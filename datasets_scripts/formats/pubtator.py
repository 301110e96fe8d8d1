"""Reader and writer for PubTator: a title line, an abstract line, and a line for each mention or relation."""

import re
from collections.abc import Iterable, Iterator
from typing import IO

from clinrel.datasets_scripts.formats.decoding import BOM, ENCODING_ERROR, SURROGATE, iter_lines
from clinrel.datasets_scripts.formats.sources import ReadContext, ReadResults, Source
from clinrel.datasets_scripts.reading import ValidationIssue
from clinrel.modeling.documents import (
    MAX_DOCUMENT_CHARACTERS,
    Concept,
    Document,
    Entity,
    get_extent,
    make_entity,
)
from clinrel.modeling.parsing import parse_provenance, replace_surrogates
from clinrel.modeling.provenance import is_prediction, mark_prediction

_PASSAGE = re.compile(r"([^|\s]+)\|([ta])\|(.*)", re.DOTALL)
_MENTION = re.compile(r"(\d{1,12})\t(\d{1,12})\t([^\t]+)\t([^\t]*\S[^\t]*)(?:\t([^\t]*))?(?:\t(.*))?", re.DOTALL)
_CONCEPT_ID = re.compile(r"-1|(?:[\w.]+:)?[A-Z]{0,4}_?\d+")
_MESH_ID = re.compile(r"[CD]\d{6}(?:\d{3})?")
_CONTROL_CHARACTER = re.compile(r"[\t\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
_NO_CONCEPT = "-1"
_PROVENANCE = "clinrel_provenance"  # a line in the form of a relation, which other parsers accept
_RELATIONS_KEY = "concept_relations"

type _Line = tuple[int, str]


def is_pubtator(start: str) -> bool:
    return bool(re.match(r"[^|\s]+\|t\|", start))


def read_pubtator(source: Source, chunks: Iterable[str], context: ReadContext) -> ReadResults:
    for lines in _iter_blocks(chunks):
        if undecodable := next((number for number, line in lines if SURROGATE.search(line)), None):
            yield source.create_issue(undecodable, ENCODING_ERROR.format(context.options.encoding))
        else:
            yield from _parse_block(source, lines, context.options.labels)


def write_pubtator(documents: Iterable[Document], stream: IO[bytes]) -> None:
    """Write each document with its first line as the title. Other line breaks become spaces, so offsets stay valid."""
    for document in documents:
        document_id, text = re.sub(r"[|\s]", "_", document["id"]) or "_", document["text"]
        title_length = len(re.split("[\n\u2029]", text, maxsplit=1)[0])
        text = _CONTROL_CHARACTER.sub(" ", text)
        lines = [f"{document_id}|t|{text[:title_length]}", f"{document_id}|a|{text[title_length + 1 :]}"]
        lines += ["\t".join([document_id, *fields]) for fields in _iter_annotation_fields(document, text)]
        stream.write(replace_surrogates("\n".join([*lines, "", ""])).encode())


def _iter_blocks(chunks: Iterable[str]) -> Iterator[list[_Line]]:
    block: list[_Line] = []
    for number, line in enumerate(iter_lines(chunks), 1):
        line = line.rstrip("\r\n").removeprefix(BOM)
        if block and is_pubtator(line):
            yield block
            block = []
        if line.strip():
            block.append((number, line))
    if block:
        yield block


def _parse_block(source: Source, lines: list[_Line], with_labels: bool) -> ReadResults:
    (first_line, first), *rest = lines
    if not (title := _PASSAGE.fullmatch(first)) or title[2] != "t":
        yield source.create_issue(first_line, "a PubTator document must start with ID|t|TITLE")
        return
    document_id, text = title[1], title[3]
    if rest and (abstract := _PASSAGE.fullmatch(rest[0][1])) and abstract[1] == document_id:
        rest = rest[1:]
        # The mentions decide whether the title's trailing spaces are counted, or were added by an editor.
        candidates = dict.fromkeys(f"{head}\n{abstract[3]}" if abstract[3] else head for head in (text, text.rstrip()))
        text = max(candidates, key=lambda text: _count_exact_mentions(rest, text) if len(candidates) > 1 else 0)
    if len(text) > MAX_DOCUMENT_CHARACTERS:
        yield source.create_issue(first_line, f"longer than {MAX_DOCUMENT_CHARACTERS:,} characters; split it")
        return
    document: Document = {"id": document_id, "text": text}
    entities: list[Entity] = []
    for number, line in rest:
        line_id, _, body = line.partition("\t")
        fields = body.rstrip().split("\t")
        if line_id != document_id:  # it can be part of the text, so the document is incomplete
            yield source.create_issue(number, "the line does not start with the document's id and a tab")
            return
        if not with_labels:
            continue
        message = None
        if mention := _MENTION.fullmatch(body):
            if entity := _parse_mention(mention, f"T{len(entities) + 1}", text):
                entities.append(entity)
            else:
                message = "the text at its offsets is not the text that it quotes"
        elif len(fields) < 3 or fields[0].isdigit():
            message = "a mention needs the form ID, START, END, TEXT, TYPE, CONCEPT, with tabs between"
        elif fields[0] == _PROVENANCE:
            digest = None if fields[2] == "-" else fields[2]
            if provenance := parse_provenance({"annotator": fields[1], "digest": digest}):
                document["provenance"] = provenance
        else:
            relation = {"type": fields[0], "head": _add_prefix(fields[1]), "tail": _add_prefix(fields[2])}
            document.setdefault("meta", {}).setdefault(_RELATIONS_KEY, []).append(relation)
        if message:
            yield ValidationIssue(source.location, number, f"{message}; correct or delete the line", False)
    if entities or "provenance" in document:
        document["entities"], document["relations"] = entities, []
    yield document


def _count_exact_mentions(lines: list[_Line], text: str) -> int:
    mentions = filter(None, (_MENTION.fullmatch(line.partition("\t")[2]) for _, line in lines))
    return sum(text[int(match[1]) : int(match[1]) + len(match[3])] == match[3] for match in mentions)


def _parse_mention(match: re.Match[str], entity_id: str, text: str) -> Entity | None:
    start, end, quoted = int(match[1]), int(match[2]), match[3]
    if not start < end <= len(text) or not text[start:end].strip():
        return None
    # The public corpora replace quotation marks with spaces in some mentions.
    if re.sub(r'[\s"]', "", text[start:end]) != re.sub(r'[\s"]', "", quoted):
        return None
    entity = make_entity(entity_id, match[4].strip(), [(start, end)], text)
    if match[5] is not None:
        entity["concepts"] = _parse_concepts(match[5].strip(), (match[6] or "").split("\t")[0], entity["text"])
    return entity


def _parse_concepts(identifier: str, part_names: str, mention: str) -> list[Concept]:
    """Return one concept for each id of a composite mention. PubTator has no names, so the mention is the name."""
    ids = [part.strip() for part in re.split(r"[|+;,]", identifier)]
    if not all(map(_CONCEPT_ID.fullmatch, ids)):  # the id of a variant contains separators
        ids = [identifier]
    names = part_names.split("|")
    if len(names) != len(ids):
        names = [mention] * len(ids)
    return [
        {"id": _add_prefix(concept_id), "name": name.strip() or mention}
        for concept_id, name in zip(ids, names, strict=True)
        if concept_id not in (_NO_CONCEPT, "-", "", "None")
    ]


def _add_prefix(concept_id: str) -> str:
    return f"MESH:{concept_id}" if _MESH_ID.fullmatch(concept_id) else concept_id


def _iter_annotation_fields(document: Document, text: str) -> Iterator[list[str]]:
    written = []
    for entity in document.get("entities", []):
        start, end = get_extent(entity)
        written.append(make_entity(entity["id"], _CONTROL_CHARACTER.sub(" ", entity["type"]), [(start, end)], text))
        fields = [str(start), str(end), text[start:end], written[-1]["type"]]
        if "concepts" in entity:
            ids = "|".join(concept["id"] for concept in entity["concepts"])
            fields.append(_CONTROL_CHARACTER.sub(" ", ids) or _NO_CONCEPT)
        yield fields
    for relation in (document.get("meta") or {}).get(_RELATIONS_KEY) or []:
        yield [_CONTROL_CHARACTER.sub(" ", str(relation[key])) for key in ("type", "head", "tail")]
    if is_prediction(document):  # the digest covers only what this format keeps
        projection = mark_prediction({"id": document["id"], "text": text, "entities": written})
        yield [_PROVENANCE, "model", projection["provenance"]["digest"]]
    elif "entities" in document and not written:  # otherwise it would be read as unlabelled
        yield [_PROVENANCE, "human", "-"]
