import gzip
import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from huggingface_hub import constants

from clinrel import ClinrelError, EntityLinker
from clinrel.linking import vocabularies

OBO = """format-version: 1.2
ontology: test

[Term]
id: MONDO:0000007
name: gout
synonym: "podagra" EXACT []
synonym: "joint disease" BROAD []
xref: MESH:D006073 {source="MONDO:equivalentTo"}
is_a: MONDO:0000001

[Term]
id: MONDO:0000008
name: dropsy
is_obsolete: true
"""
SYNONYMS = [{"pred": "hasExactSynonym", "val": "podagra"}, {"pred": "hasRelatedSynonym", "val": "joint disease"}]
NODES = [
    {"id": "http://purl.obolibrary.org/obo/MONDO_0000007", "lbl": "gout", "meta": {"synonyms": SYNONYMS}},
    {"id": "http://purl.obolibrary.org/obo/MONDO_0000008", "lbl": "dropsy", "meta": {"deprecated": True}},
]
MESH = """<?xml version="1.0"?>
<DescriptorRecordSet><DescriptorRecord><DescriptorUI>D006073</DescriptorUI>
<DescriptorName><String>Gout</String></DescriptorName>
<TreeNumberList><TreeNumber>C05.550</TreeNumber></TreeNumberList>
<ConceptList>
<Concept PreferredConceptYN="Y"><ConceptUI>M1</ConceptUI><ConceptRelationList><ConceptRelation RelationName="BRD">
<Concept1UI>M1</Concept1UI><Concept2UI>M2</Concept2UI></ConceptRelation></ConceptRelationList>
<TermList><Term><String>Podagra</String></Term></TermList></Concept>
<Concept PreferredConceptYN="N"><ConceptUI>M2</ConceptUI><TermList><Term><String>Joint Disease</String></Term>
</TermList></Concept></ConceptList></DescriptorRecord></DescriptorRecordSet>
"""
MESH_SUPPLEMENT = """<SupplementalRecordSet><SupplementalRecord SCRClass="1">
<SupplementalRecordUI>C502936</SupplementalRecordUI>
<SupplementalRecordName><String>tocilizumab</String></SupplementalRecordName></SupplementalRecord>
</SupplementalRecordSet>"""
MRCONSO = """C0018099|ENG|S|L2|PF|S2|Y|A2||||MSH|ET|D006073|Podagra|0|N||
C0018099|ENG|P|L1|PF|S1|Y|A1||||MSH|MH|D006073|Gout|0|N||
C0018099|ENG|S|L3|PF|S3|Y|A3||||SNOMEDCT_US|OAP|1|dropsy|9|O||
"""
FILES = {
    "a.obo": (OBO, "MONDO:0000007"),
    "a.json": (json.dumps({"graphs": [{"nodes": NODES}]}), "MONDO:0000007"),
    "desc.xml": (MESH, "MESH:D006073"),
    "MRCONSO.RRF": (MRCONSO, "UMLS:C0018099"),
    "a.csv": ('\ufeffDiseases\r\n\r\n"ID";"Name";"Synonyms"\r\n7;gout;"podagra | gouty arthritis"\r\n;;\r\n', "7"),
}


@pytest.fixture(autouse=True)
def use_temporary_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HOME", str(tmp_path / "cache"))


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("name", FILES)
def test_only_current_exact_names_link(tmp_path, name, suffix):
    content, expected_id = FILES[name]
    path = tmp_path / f"{name}{suffix}"
    path.write_bytes(gzip.compress(content.encode()) if suffix else content.encode())
    linker = EntityLinker(path)
    (concept,) = linker.link_mention("podagra", "Disease")
    assert (concept["id"], concept["name"].lower()) == (expected_id, "gout")
    assert linker.link_mention("dropsy", "Disease") == linker.link_mention("joint disease", "Disease") == []


def test_umls_types_come_from_the_sibling_file(tmp_path):
    (tmp_path / "MRCONSO.RRF").write_text(MRCONSO + "C0000002|ENG|P|L|PF|S|Y|A||||RXNORM|BN|5|Podagra|0|N||\n")
    (tmp_path / "MRSTY.RRF").write_text("C0018099|T047|B2|Disease or Syndrome|AT1||\nC0000002|T121|A1|Drug|AT2||\n")
    linker = EntityLinker(tmp_path / "MRCONSO.RRF")
    assert [concept["id"] for concept in linker.link_mention("podagra", "Drug")] == ["UMLS:C0000002"]
    assert linker.get_xrefs("UMLS:C0018099") == ["MESH:D006073"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tsv", b"code\tlabel\n1\tgout\n", "must be the header"),
        ("a.csv", b"id,name\n1,gout, acute\n", "a.csv:2: more cells"),
        ("a.csv", b"id,name\n,gout\n", "a.csv:2: a row needs"),
        ("a.csv", "id,name\n1,咳嗽\n".encode("gb18030"), "not UTF-8"),
        ("a.csv", b"id,name\n", "contains no concept"),
        ("a.tsv.gz", gzip.compress(b"id\tname\n1\tgout\n")[:-9], "not a valid vocabulary"),
        ("a.json", b"[]", "not OBO Graph JSON"),
        ("a.xml", b"<DescriptorRecordSet>", "not a valid vocabulary"),
        ("a.obo", b"[Term]\nname: gout\n", "not a valid vocabulary"),
        ("a.owl", b"", "unknown vocabulary format"),
    ],
)
def test_an_invalid_vocabulary_is_rejected(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ClinrelError, match=message):
        EntityLinker(tmp_path / name)


def test_a_named_vocabulary_is_downloaded_once(tmp_path, monkeypatch):
    (tmp_path / "desc2025.gz").write_bytes(gzip.compress(MESH.encode()))
    (tmp_path / "supp2025.gz").write_bytes(gzip.compress(MESH_SUPPLEMENT.encode()))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        urls = [f"http://127.0.0.1:{server.server_port}/{name}2025.gz" for name in ("desc", "supp")]
        monkeypatch.setitem(vocabularies.PUBLISHER_URLS, "mesh", urls)
        try:
            assert EntityLinker("mesh").link_mention("gout")[0]["id"] == "MESH:D006073"
        finally:
            server.shutdown()
    assert EntityLinker("mesh").link_mention("tocilizumab", "Drug")[0]["id"] == "MESH:C502936"
