"""Vocabulary readers: tables, OBO, OBO Graph JSON, MeSH XML and UMLS MRCONSO.RRF, each optionally gzipped."""

import csv
import gzip
import html
import json
import logging
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from clinrel.linking.identifiers import normalize_identifier
from clinrel.linking.names import normalize_name
from clinrel.linking.synonyms import open_table
from clinrel.modeling.documents import ClinrelError
from clinrel.utils.cache import download_file
from clinrel.utils.errors import get_first_line
from clinrel.utils.paths import StrPath

logger = logging.getLogger(__name__)

_MESH_URL = "https://nlmpubs.nlm.nih.gov/projects/mesh/2025/xmlmesh"
PUBLISHER_URLS = {
    "mondo": ["https://purl.obolibrary.org/obo/mondo.obo"],
    "hpo": ["https://purl.obolibrary.org/obo/hp.obo"],
    "mesh": [f"{_MESH_URL}/desc2025.gz", f"{_MESH_URL}/supp2025.gz"],
}
_ONTOLOGY_TYPES = {
    **{"MONDO": "disease", "DOID": "disease", "ORDO": "disease", "HP": "symptom", "SYMP": "symptom"},
    **{"CHEBI": "drug", "MAXO": "procedure", "UBERON": "anatomy"},
}
_MESH_TREE_TYPES = {
    **{"C": "disease", "F03": "disease", "C23.888": "symptom", "F01.145.126": "symptom", "F01.470": "symptom"},
    **{"D": "drug", "E01": "item", "D12.776": "item", "D23": "item", "E02": "procedure", "E03": "procedure"},
    **{"E04": "procedure", "F04.754": "procedure", "A": "anatomy"},
}
_MESH_SUPPLEMENT_TYPES = {"1": "drug", "2": "drug", "3": "disease"}
_UMLS_TYPES = {
    semantic_type: name
    for name, semantic_types in {
        "disease": "T019 T020 T037 T046 T047 T048 T049 T190 T191",
        "symptom": "T033 T184",
        "drug": "T109 T116 T121 T125 T127 T129 T131 T195 T196 T197 T200",
        "procedure": "T061",
        "item": "T034 T059 T060 T201",
        "anatomy": "T022 T023 T029 T030",
    }.items()
    for semantic_type in semantic_types.split()
}
_UMLS_XREF_SOURCES = {"MSH", "OMIM", "HPO", "NCI", "RXNORM", "SNOMEDCT_US"}
_UMLS_LANGUAGES = {"ENG", "CHI"}
_MRCONSO_FIELD_COUNT = 18
_PARSER_ERRORS = (ValueError, KeyError, AttributeError, EOFError, SyntaxError, csv.Error, gzip.BadGzipFile, zlib.error)
_OBO_SYNONYM = re.compile(r'"((?:[^"\\]|\\.)*)"\s*(\w*)\s*(\S*)')
_OBO_IRI = re.compile(r"https?://.*/([A-Za-z]+)_(\w+)")


@dataclass(slots=True)
class VocabularyEntry:
    """A concept. Without `types`, it matches an entity of any type."""

    id: str
    name: str
    types: Sequence[str] = ()
    synonyms: list[str] = field(default_factory=list)
    inexact_synonyms: Sequence[str] = ()  # broad, narrow or related
    xrefs: list[str] = field(default_factory=list)


def resolve_vocabulary(name_or_path: StrPath) -> list[Path]:
    """Return the files of a vocabulary: a local file, or a publisher's files, which are downloaded once."""
    path = Path(name_or_path)
    if path.is_file():
        semantic_types = path.with_name(path.name.replace("MRCONSO", "MRSTY"))
        return [path, semantic_types] if semantic_types != path and semantic_types.is_file() else [path]
    if urls := PUBLISHER_URLS.get(str(name_or_path).lower()):
        return [download_file(url, url.rpartition("/")[2]) for url in urls]
    raise ClinrelError(f"{path} is not a file; `vocabulary` must be a file or one of {', '.join(PUBLISHER_URLS)}")


def read_vocabulary(paths: Sequence[Path]) -> Iterator[VocabularyEntry]:
    """Yield the concepts of the files that `resolve_vocabulary` returned, except obsolete ones."""
    for path in paths:
        if path is not paths[0] and path.name.startswith("MRSTY"):
            continue  # read together with MRCONSO
        name = path.name.lower().removesuffix(".gz")
        reader = _read_mesh if re.fullmatch(r"(desc|supp)\d{4}", name) else _READERS.get(Path(name).suffix)
        if reader is None:
            raise ClinrelError(f"{path}: unknown vocabulary format; the suffix must be one of {', '.join(_READERS)}")
        concept_count = 0
        try:
            for entry in reader(path):
                concept_count += 1
                yield entry
        except ClinrelError:
            raise
        except UnicodeDecodeError as error:
            raise ClinrelError(f'{path} is not UTF-8; save it as UTF-8 (in Excel, "CSV UTF-8")') from error
        except _PARSER_ERRORS as error:
            raise ClinrelError(f"{path} is not a valid vocabulary: {get_first_line(error)}") from error
        if not concept_count:
            raise ClinrelError(f"{path} contains no concept that has an id and a name and is not obsolete")


def _open_file(path: Path, mode: str = "rt") -> Any:
    opener: Callable[..., Any] = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, mode, encoding=None if "b" in mode else "utf-8-sig")


def _split_cell(cell: str) -> list[str]:
    return [item for part in cell.split("|") if (item := normalize_name(part))]


def _read_table(path: Path) -> Iterator[VocabularyEntry]:
    with _open_file(path) as file:
        rows, header = open_table(path, file.read(), ["id", "name"])
    entries: dict[str, VocabularyEntry] = {}
    for cells in rows:
        if any(cells[len(header) :]):
            raise ClinrelError(f"{path}:{rows.line_num}: more cells than columns; quote cells that contain a delimiter")
        # Some exports, such as MEDIC, leave XML character references in names.
        row = dict(zip(header, (html.unescape(cell) if ";" in cell else cell for cell in cells), strict=False))
        concept_id, name = normalize_name(row.get("id", "")), normalize_name(row.get("name", ""))
        if concept_id and name:
            entry = entries.setdefault(concept_id, VocabularyEntry(concept_id, name))
            entry.types = (*entry.types, *_split_cell(row.get("type", "")))
            entry.synonyms += [name] * (name != entry.name) + _split_cell(row.get("synonyms", row.get("synonym", "")))
            entry.xrefs += _split_cell(row.get("xrefs", ""))
        elif any(cell.strip() for cell in cells):
            raise ClinrelError(f"{path}:{rows.line_num}: a row needs both an id and a name")
    yield from entries.values()


def _create_ontology_entry(
    concept_id: str, name: str, synonyms: list[tuple[str, bool]], xrefs: list[str]
) -> VocabularyEntry:
    concept_type = _ONTOLOGY_TYPES.get(concept_id.partition(":")[0])
    return VocabularyEntry(
        concept_id,
        name,
        [concept_type] if concept_type else [],
        [text for text, is_exact in synonyms if is_exact],
        [text for text, is_exact in synonyms if not is_exact],
        xrefs,
    )


def _read_obo(path: Path) -> Iterator[VocabularyEntry]:
    import obonet

    def unescape(text: str) -> str:
        return re.sub(r"\\(.)", r"\1", text)

    with _open_file(path) as file:
        ontology = obonet.read_obo(file)
    for concept_id, term in ontology.nodes(data=True):
        if term.get("name"):  # a node without a name is only the target of a relationship
            matches = filter(None, map(_OBO_SYNONYM.match, term.get("synonym", [])))
            synonyms = [(unescape(m[1]), m[2] == "EXACT") for m in matches if m[3] != "obsolete_synonym"]
            xrefs = [xref.partition(" ")[0] for xref in (*term.get("xref", []), *term.get("alt_id", []))]
            yield _create_ontology_entry(concept_id, unescape(term["name"]), synonyms, xrefs)


def _read_obo_graph(path: Path) -> Iterator[VocabularyEntry]:
    from obographs.model import GraphDocument, Meta, correct_raw_graph_document

    with _open_file(path) as file:
        content = json.load(file)
    if not isinstance(content, dict) or not isinstance(content.get("graphs"), list):
        raise ClinrelError(f'{path} is not OBO Graph JSON: it has no "graphs" list')
    for graph in content["graphs"]:
        for node in graph.get("nodes", []):
            node.setdefault("type", "CLASS")  # optional in the format, but the correction below drops nodes without it
    for graph in GraphDocument.model_validate(correct_raw_graph_document(content)).graphs:
        for node in graph.nodes:
            meta = node.meta or Meta.model_construct()
            if node.type == "CLASS" and node.lbl and not meta.deprecated:
                concept_id = ":".join(match.groups()) if (match := _OBO_IRI.fullmatch(node.id)) else node.id
                synonyms = [(item.val, item.pred == "hasExactSynonym") for item in meta.synonyms or [] if item.val]
                yield _create_ontology_entry(concept_id, node.lbl, synonyms, [xref.val for xref in meta.xrefs or []])


def _read_mesh(path: Path) -> Iterator[VocabularyEntry]:
    with _open_file(path, "rb") as file:
        for _, record in ElementTree.iterparse(file):
            if record.tag in ("DescriptorRecord", "SupplementalRecord"):
                prefix = "Descriptor" if record.tag == "DescriptorRecord" else record.tag
                concept_id, name = record.findtext(f"{prefix}UI"), record.findtext(f"{prefix}Name/String")
                if concept_id and name:
                    yield VocabularyEntry(f"MESH:{concept_id}", name, _get_mesh_types(record), *_get_mesh_terms(record))
                record.clear()


def _get_mesh_types(record: ElementTree.Element) -> list[str]:
    if record.tag == "SupplementalRecord":
        return [_MESH_SUPPLEMENT_TYPES.get(record.get("SCRClass", "1"), "other")]
    numbers = [number.text or "" for number in record.iterfind("TreeNumberList/TreeNumber")]
    types = [name for tree, name in _MESH_TREE_TYPES.items() if any(number.startswith(tree) for number in numbers)]
    return types or (["other"] if numbers else [])


def _get_mesh_terms(record: ElementTree.Element) -> tuple[list[str], list[str]]:
    """Return exact and inexact terms. Narrower concepts, such as brand names, are indexed under their record."""
    inexact_ids = {
        relation.findtext("Concept2UI")
        for relation in record.iter("ConceptRelation")
        if relation.get("RelationName") in ("BRD", "REL")
    }
    exact_terms: list[str] = []
    inexact_terms: list[str] = []
    for concept in record.iterfind("ConceptList/Concept"):
        is_inexact = concept.get("PreferredConceptYN") != "Y" and concept.findtext("ConceptUI") in inexact_ids
        terms = (term.text for term in concept.iterfind("TermList/Term/String") if term.text)
        (inexact_terms if is_inexact else exact_terms).extend(terms)
    return exact_terms, inexact_terms


def _read_mrconso(path: Path) -> Iterator[VocabularyEntry]:
    entries: dict[str, VocabularyEntry] = {}
    skipped_count = 0
    with _open_file(path) as file:
        for line_number, line in enumerate(file, 1):
            if not line.strip():
                continue
            if len(fields := line.split("|")) < _MRCONSO_FIELD_COUNT:
                raise ClinrelError(f"{path}:{line_number}: a row of MRCONSO.RRF has {_MRCONSO_FIELD_COUNT} fields")
            cui, language, term_status, _, string_type, _, preferred, *_, source, _, code, name, _, suppress = fields[
                :17
            ]
            skipped_count += language not in _UMLS_LANGUAGES
            if language in _UMLS_LANGUAGES and suppress in ("N", ""):
                entry = entries.setdefault(cui, VocabularyEntry(f"UMLS:{cui}", name))
                entry.synonyms.append(name)
                if (language, term_status, string_type, preferred) == ("ENG", "P", "PF", "Y"):
                    entry.name = name
                if source in _UMLS_XREF_SOURCES:
                    entry.xrefs.append(code if ":" in code else normalize_identifier(f"{source}:{code}"))
    if skipped_count:
        logger.info("%s: skipped %d names that are neither English nor Chinese", path, skipped_count)
    for types_path in resolve_vocabulary(path)[1:]:
        with _open_file(types_path) as file:
            for cui, semantic_type, *_ in (line.split("|") for line in file if line.strip()):
                if cui in entries:
                    entries[cui].types = (*entries[cui].types, _UMLS_TYPES.get(semantic_type, "other"))
    yield from entries.values()


_READERS = {
    **dict.fromkeys((".tsv", ".csv", ".txt"), _read_table),
    **{".obo": _read_obo, ".json": _read_obo_graph, ".xml": _read_mesh, ".rrf": _read_mrconso},
}
