import datetime
import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from datasets import Dataset, load_from_disk
from tiny_models import TRIALS

from clinrel import BatchExtractor, ClinrelError, ModelOptions, extract_files, read_documents
from clinrel.datasets_scripts.builders import FEATURES
from clinrel.datasets_scripts.formats.parquet import DOCUMENT_SCHEMA, build_arrow_table
from clinrel.inference import worker
from clinrel.scoring import get_annotation_keys


@pytest.mark.parametrize("recipe", ["trials", "tcm"])
def test_datasets_map_gives_the_documents_of_extract(trained, corpus_files, tmp_path, recipe):
    extract_files(trained[recipe], corpus_files[recipe], tmp_path / "expected.jsonl")
    notes = Dataset(build_arrow_table(read_documents([corpus_files[recipe]])))
    predictions = notes.map(BatchExtractor(trained[recipe]), batched=True)
    assert predictions.features == FEATURES
    predictions.to_parquet(tmp_path / "mapped.parquet")
    assert list(read_documents([tmp_path / "mapped.parquet"])) == list(read_documents([tmp_path / "expected.jsonl"]))


def test_the_schema_is_fixed_when_the_first_batch_has_no_entities(trained):
    notes = Dataset.from_dict({"note": ["", TRIALS[3]["text"]], "visit": [1, 2], "ward": ["A", "B"]})
    extractor = BatchExtractor(trained["trials"], text_column="note", id_column="visit", keep_columns=["ward"])
    predictions = notes.map(extractor, batched=True, batch_size=1)
    assert predictions.features == FEATURES
    rows = [(row["id"], len(row["entities"]), row["meta"]) for row in predictions]
    assert rows == [("1", 0, {"ward": "A"}), ("2", 3, {"ward": "B"})]
    assert extractor(notes[:0]).schema == DOCUMENT_SCHEMA


def test_pickled_copies_share_one_loaded_model(trained, monkeypatch):
    loaded_names, load_extractor = [], worker.load_extractor
    monkeypatch.setattr(
        worker, "load_extractor", lambda name, *rest: loaded_names.append(name) or load_extractor(name, *rest)
    )
    extractor = BatchExtractor(trained["trials"])
    pickled = pickle.dumps(extractor)
    tables = [copy({"text": ["Zinc"]}) for copy in (extractor, pickle.loads(pickled), pickle.loads(pickled))]
    assert len(loaded_names) == 1
    assert tables[0] == tables[1] == tables[2]
    assert pickle.dumps(extractor) == pickled


def test_a_replaced_model_does_not_get_cached_predictions(trained, tmp_path):
    Dataset.from_dict({"text": ["咳嗽"]}).save_to_disk(tmp_path / "notes")
    findings = []
    for recipe in ("trials", "tcm"):
        shutil.copytree(trained[recipe], tmp_path / "model", dirs_exist_ok=True)
        predictions = load_from_disk(tmp_path / "notes").map(BatchExtractor(tmp_path / "model"), batched=True)
        findings.append(predictions[0]["findings"])
    assert findings[0] is None and findings[1] is not None


def test_every_batch_format_gives_the_same_table(trained):
    extractor = BatchExtractor(trained["trials"], keep_columns="date", model_options=ModelOptions(given_entities=True))
    dates = pa.array([datetime.datetime(2020, 1, 2)] * len(TRIALS), pa.timestamp("ns"))
    table = build_arrow_table(TRIALS).select(["id", "text", "entities"]).append_column("date", dates)
    frame = table.to_pandas()
    expected = extractor(table)
    for batch in (table.to_pydict(), frame, {name: np.asarray(frame[name]) for name in frame}):
        assert extractor(batch) == expected
    rows = expected.to_pylist()
    assert json.loads(rows[0]["meta"]) == {"date": "2020-01-02 00:00:00"}
    assert list(map(get_annotation_keys, rows)) == list(map(get_annotation_keys, TRIALS))


def test_an_invalid_row_raises_unless_it_may_be_skipped(trained, caplog):
    batch = pd.DataFrame({"id": ["a", "b"], "text": [None, "Zinc"]})
    extractor = BatchExtractor(trained["trials"])
    with pytest.raises(ClinrelError, match=r"document a: .*null.*skip_invalid"):
        extractor(batch)
    with pytest.raises(ClinrelError, match="no column 'text'; its columns are id"):
        extractor(batch[["id"]])
    with pytest.raises(ClinrelError, match="batched=True"):
        extractor({"text": "Zinc"})
    assert BatchExtractor(trained["trials"], skip_invalid=True)(batch)["id"].to_pylist() == ["b"]
    assert "Rejected document a" in caplog.text


def test_pandas_values_become_valid_ids_and_json(trained):
    frame = pd.DataFrame({"id": [1, None], "text": ["Zinc", "Zinc"], "ratio": [np.inf, 0.5]})
    rows = BatchExtractor(trained["trials"], keep_columns=["ratio"])(frame).to_pylist()
    assert rows[0]["id"] == "1"
    assert [json.loads(row["meta"]) for row in rows] == [{"ratio": "inf"}, {"ratio": 0.5}]


def test_a_streaming_dataset_maps_in_the_arrow_format(trained):
    notes = Dataset.from_dict({"text": [TRIALS[3]["text"]]}).to_iterable_dataset().with_format("arrow")
    [row] = notes.map(BatchExtractor(trained["trials"]), batched=True).with_format(None)
    assert len(row["entities"]) == 3
