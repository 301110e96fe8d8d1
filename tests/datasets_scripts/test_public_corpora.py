import hashlib
import json
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from huggingface_hub import constants

from clinrel.datasets_scripts import public_corpora
from clinrel.datasets_scripts.formats.cdee import align_cdee, score_cdee_events
from clinrel.datasets_scripts.public_corpora import SPLITS, load_public
from clinrel.modeling.documents import ClinrelError


@pytest.fixture
def download_directory(tmp_path, monkeypatch):
    """A directory that a loopback server serves instead of the publishers."""
    directory = tmp_path / "site"
    directory.mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(public_corpora, "SPERT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(public_corpora, "CHIA_URL", f"http://127.0.0.1:{server.server_port}/chia.zip")
        monkeypatch.setattr(constants, "HF_HOME", str(tmp_path / "home"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield directory
        server.shutdown()


def test_chia_is_verified_cached_and_split_by_trial(download_directory, monkeypatch):
    ann = "T1\tDrug 0 7\taspirin\nT2\tParsing_Error 8 11\tuse\nT3\tDrug 1 3\tzz\nR1\tAND Arg1:T1 Arg2:T2\n"
    with zipfile.ZipFile(download_directory / "chia.zip", "w") as archive:
        for name in (f"NCT{n}_{part}" for n in range(10) for part in ("inc", "exc")):
            archive.writestr(f"{name}.txt", "aspirin use")
            archive.writestr(f"{name}.ann", ann)
    with pytest.raises(ClinrelError, match="SHA-256"):
        load_public("chia", "train", None)
    monkeypatch.setattr(
        public_corpora, "CHIA_SHA256", hashlib.sha256((download_directory / "chia.zip").read_bytes()).hexdigest()
    )
    local = load_public("chia", "dev", download_directory / "chia.zip")
    assert load_public("chia", "dev", None) == local
    (download_directory / "chia.zip").unlink()
    splits = [load_public("chia", split, None) for split in SPLITS]
    assert [len(documents) for documents in splits] == [16, 2, 2]
    assert [len({d["id"].split("_")[0] for d in documents}) for documents in splits] == [8, 1, 1]
    assert [e["text"] for e in local[0]["entities"]] == ["aspirin"] and local[0]["relations"] == []


def test_ade_gets_offsets_and_a_dev_split(download_directory, monkeypatch):
    entities = [{"type": "Adverse-Effect", "start": 0, "end": 2}, {"type": "Drug", "start": 3, "end": 4}]
    labels = {"entities": entities, "relations": [{"type": "Adverse-Effect", "head": 0, "tail": 1}]}
    records = [{"tokens": ["Dry", "eyes", "on", f"drug{n}", "."], "orig_id": n, **labels} for n in range(20)]
    (download_directory / "ade").mkdir()
    (download_directory / "ade" / "ade_split_0_train.json").write_text(json.dumps(records))
    train, dev = load_public("ade", "train", None), load_public("ade", "dev", download_directory / "ade")
    assert len(dev) == 2 and sorted(int(d["id"]) for d in train + dev) == list(range(20))
    assert [e["text"] for e in dev[0]["entities"]] == ["Dry eyes", f"drug{dev[0]['id']}"]
    assert dev[0]["relations"] == [{"type": "Adverse-Effect", "head": "T1", "tail": "T2"}]
    with pytest.raises(ClinrelError, match=r"404.*local copy"):
        load_public("ade", "test", None)
    (download_directory / "ade" / "ade_split_0_test.json").write_text("<html>Sign in to this network</html>")
    with pytest.raises(ClinrelError, match="not the published JSON"):
        load_public("ade", "test", download_directory / "ade")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ClinrelError, match="HF_HUB_OFFLINE"):
        load_public("ade", "test", None)
    with pytest.raises(ClinrelError, match="apply"):
        load_public("cdee", "test", None)


def build_event(core, tendency="", sites=(), modifiers=()):
    return {"core_name": core, "tendency": tendency, "anatomy_list": list(sites), "character": list(modifiers)}


NOTE = {
    "id": "1",
    "text": "头痛剧烈，夜里打寒战。无膝痛、胸闷，疑为肺癌。",
    "meta": {
        "events": [
            build_event("疼痛", "否定", ["膝"]),
            build_event("疼痛", "", ["头"], ["剧烈"]),
            build_event("畏冷", "", [], ["夜里"]),
            build_event("胸闷", "否定", ["胸"]),
            build_event("癌", "不确定 ", ["肺"]),
        ]
    },
}


def test_cdee_training_text_omits_the_unaligned_clause():
    document, aligned = align_cdee(NOTE, for_training=True)
    assert (aligned, document["text"], document["meta"]) == (4, "头痛剧烈。无膝痛、胸闷，疑为肺癌。", NOTE["meta"])
    symptoms = [e for e in document["entities"] if e["type"] == "症状"]
    assert [(e["text"], e["offsets"][0][0], *(a["name"] for a in e["attributes"])) for e in symptoms] == [
        ("痛", 7, "Negated"),
        ("痛", 1),
        ("闷", 10, "Negated"),
        ("癌", 15, "Uncertain"),
    ]
    words = {e["id"]: e["text"] for e in document["entities"]}
    assert [words[r["head"]] + r["type"] + words[r["tail"]] for r in document["relations"]] == [
        *("痛位于膝", "痛位于头", "剧烈描述痛", "闷位于胸", "癌位于肺")
    ]


def test_cdee_is_scored_against_all_gold_events():
    document, _ = align_cdee(NOTE, for_training=False)
    assert document["text"] == NOTE["text"]
    assert score_cdee_events([NOTE], [document]) == pytest.approx({"precision": 100, "recall": 80, "f1": 800 / 9})
    document["entities"][0]["attributes"] = []
    assert score_cdee_events([NOTE], [document])["precision"] == 75
    assert score_cdee_events([NOTE], [])["f1"] == 0
