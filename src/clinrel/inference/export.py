"""Export of a model's int8 ONNX encoder into its directory."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from clinrel.backends.onnx_cache import (
    check_onnx_support,
    create_onnx_backend,
    select_starter_corpus,
    write_encoder_graph,
)
from clinrel.backends.precision import sample_texts
from clinrel.datasets_scripts.corpora.starter import load_starter
from clinrel.datasets_scripts.reader import read_documents
from clinrel.datasets_scripts.reading import ReadOptions
from clinrel.inference.loading import load_model, resolve_model
from clinrel.inference.options import check_model_directory
from clinrel.modeling.documents import ClinrelError
from clinrel.modeling.onnx_file import ONNX_ENCODER, hash_encoder
from clinrel.scoring import score_documents
from clinrel.utils.atomic import stage_path
from clinrel.utils.paths import StrPath

logger = logging.getLogger(__name__)

CHECK_CHARACTERS = 50_000
MIN_AGREEMENT = 90


@dataclass(frozen=True)
class ExportResult:
    """The outcome of `export_model`.

    Args:
        path: The file that was written.
        source: The text on which the backends were compared.
        document_count: The number of documents that were compared.
        scores: The scores of the ONNX backend's predictions, with those of float32 as gold.
    """

    path: Path
    source: str
    document_count: int
    scores: dict[str, dict[str, Any]]


def export_model(
    model: StrPath, check_data: StrPath | None = None, read_options: ReadOptions | None = None
) -> ExportResult:
    """Write `encoder.int8.onnx` into a model's directory, and compare the ONNX backend with float32.

    `backend="onnx"` needs no export. With one, the quantised encoder is copied and pushed with the model.

    Args:
        model: A checkpoint directory, or the name of a bundled model.
        check_data: Text for the comparison. Defaults to the starter corpus of the model's language.
        read_options: How `check_data` is read.

    Returns:
        The file and the agreement of the two backends.

    Raises:
        ClinrelError: If the `onnx` extra is missing, the encoder is neither BERT nor MPNet, or `check_data` is empty.

    Example:
        >>> export_model("my-model", "my-corpus").scores["relation"]["f1"]
        100.0
    """
    directory = Path(resolve_model(model))
    check_model_directory(directory)
    loaded = load_model(directory, "cpu")
    check_onnx_support(loaded)
    if check_data is None:
        starter = select_starter_corpus(loaded)
        source, documents = f"starter:{starter}", iter(load_starter(starter, "dev"))
    else:
        source, documents = (
            os.fspath(check_data),
            read_documents([check_data], read_options or ReadOptions(labels=False)),
        )
    if not (sample := sample_texts(documents, CHECK_CHARACTERS)):
        raise ClinrelError(f"{source} has no document; pass other `check_data`, or none")
    expected = loaded.extract(sample)
    with stage_path(directory / ONNX_ENCODER) as staged:
        write_encoder_graph(loaded, hash_encoder(loaded.encoder), staged)
        loaded.backend = create_onnx_backend(loaded, staged)
        scores = score_documents(expected, loaded.extract(sample))
    if not scores["relation"]["gold"]:
        logger.warning("The model found no relation in this text; pass `check_data` from the model's domain")
    elif scores["relation"]["f1"] < MIN_AGREEMENT:
        logger.warning("The agreement is low; before use, evaluate the model with both backends")
    return ExportResult(directory / ONNX_ENCODER, source, len(sample), scores)
