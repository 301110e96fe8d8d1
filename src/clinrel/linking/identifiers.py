"""Concept identifiers as CURIEs."""

import re

# The prefixes of clinical vocabularies that Biolink's prefix map registers, in its spelling.
_BIOLINK_PREFIXES = (
    "CAS CHEBI CHEMBL.COMPOUND CL CPT DOID DRUGBANK DrugCentral EFO ENVO FMA FOODON GO GTOPDB HCPCS HGNC HMDB HP ICD10 "
    "ICD9 icd11 icd11.foundation IDO INCHIKEY KEGG.COMPOUND KEGG.DISEASE KEGG.DRUG LOINC MAXO MEDDRA medgen MESH MONDO "
    "MP MPATH NBO NCBIGene NCBITaxon NCIT NDC NDDF OBI OGMS OMIM OMIM.PS ORDO PATO PHARMGKB.DISEASE PHARMGKB.DRUG PR "
    "PUBCHEM.COMPOUND RXCUI RXNORM SNOMED SNOMEDCT UBERON UMLS UNII UniProtKB VANDF WIKIDATA"
)
_PREFIXES = {prefix.casefold(): prefix for prefix in _BIOLINK_PREFIXES.split()} | {
    "hpo": "HP",
    "mim": "OMIM",
    "msh": "MESH",
    "nci": "NCIT",
    "orphanet": "ORDO",
    "sctid": "SNOMEDCT",
    "snomedct_us": "SNOMEDCT",
    "umls_cui": "UMLS",
}
_MESH_ID = re.compile(r"[CD](?:\d{6}|\d{9})")


def normalize_identifier(identifier: str) -> str:
    """Return `identifier` with the standard spelling of its prefix. A bare MeSH id gains its prefix.

    >>> normalize_identifier("MSH:D003924"), normalize_identifier("D003924"), normalize_identifier("local:7")
    ('MESH:D003924', 'MESH:D003924', 'local:7')
    """
    prefix, separator, local_id = identifier.strip().partition(":")
    if not separator:
        return f"MESH:{prefix}" if _MESH_ID.fullmatch(prefix) else prefix
    return f"{_PREFIXES.get(prefix.casefold(), prefix)}:{local_id}"


def get_local_id(identifier: str) -> str:
    """Return `identifier` without its prefix."""
    return identifier.strip().rpartition(":")[2]


def to_biolink_curie(identifier: str) -> str | None:
    """Return `identifier` as a CURIE with a registered Biolink prefix, or None if it has none."""
    prefix, _, local_id = (curie := normalize_identifier(identifier)).partition(":")
    return curie if prefix.casefold() in _PREFIXES and re.fullmatch(r"[\w.-]+", local_id, re.ASCII) else None
