"""Half precision for the torch backend, and the comparison of a reduced precision with float32."""

import logging
from collections.abc import Iterable
from typing import Any

import torch

from clinrel.modeling.documents import Document
from clinrel.modeling.extraction import Extractor
from clinrel.modeling.models import ClinrelModel
from clinrel.scoring import score_documents

logger = logging.getLogger(__name__)

SAMPLE_CHARACTERS = 20_000


def convert_encoder(model: ClinrelModel, dtype: str, documents: Iterable[Document] = ()) -> None:
    """Convert the encoder to `dtype`, and log its agreement with float32 on the first of `documents`."""
    if dtype == "float32":
        return
    # A model without a tagger has no predictions on raw text to compare.
    sample = sample_texts(documents, SAMPLE_CHARACTERS) if model.config.objective != "relations" else []
    expected = list(Extractor(model)(sample)) if sample else []
    model.encoder.to(getattr(torch, dtype))
    if sample:
        scores = score_documents(expected, list(Extractor(model)(sample)))
        logger.info("%s against float32, on the first %d documents: %s", dtype, len(sample), format_agreement(scores))


def sample_texts(documents: Iterable[Document], character_count: int) -> list[Document]:
    """Return the first `character_count` characters of `documents`, without labels."""
    sample: list[Document] = []
    for document in documents:
        sample.append({"id": document["id"], "text": document["text"][:character_count]})
        if (character_count := character_count - len(document["text"])) <= 0:
            break
    return sample


def format_agreement(scores: dict[str, dict[str, Any]]) -> str:
    """Format the `scores` of one backend's predictions, with another's as gold."""
    return "; ".join(
        f"{kind} agreement {row['f1']:.1f} F1 ({row['correct']} shared of {row['gold']} and {row['predicted']})"
        if (row := scores[kind])["gold"] + row["predicted"]
        else f"no {kind} to compare"
        for kind in ("entity", "relation")
    )
