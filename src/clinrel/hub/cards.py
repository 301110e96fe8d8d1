"""Model and dataset cards. They contain labels, counts, scores and settings, and never document text or a path."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from huggingface_hub import DatasetCardData, EvalResult, ModelCardData
from jinja2 import Environment, PackageLoader, StrictUndefined

from clinrel.modeling.documents import Document
from clinrel.modeling.provenance import is_prediction


class KnownCorpus(NamedTuple):
    title: str
    language: str
    credit: str = ""
    license: str | None = None


_SPERT = "in the JSON of Eberts and Ulges 2020"
KNOWN_CORPORA = {
    "starter:trials": KnownCorpus("clinrel starter corpus of trial summaries (synthetic)", "en", "", "apache-2.0"),
    "starter:tcm": KnownCorpus("clinrel starter corpus of TCM notes (synthetic)", "zh", "", "apache-2.0"),
    "bundled:trials": KnownCorpus(
        "ClinicalTrials.gov titles and summaries (model-labelled)",
        "en",
        "The text is from the registry of the U.S. National Library of Medicine, and subject to its terms and "
        "conditions. A language model labelled it, and no clinician has checked the labels",
    ),
    "bundled:tcm": KnownCorpus(
        "Ming, Qing and Republican-era case books (model-labelled)",
        "zh",
        "The books are in the public domain. A language model labelled them, and no clinician has checked the labels",
    ),
    "chia": KnownCorpus(
        "Chia",
        "en",
        "Kury et al. 2020, *Chia, a large annotated corpus of clinical trial eligibility criteria*, Scientific Data 7. "
        "Labelled by the authors' team; CC BY 4.0",
        "cc-by-4.0",
    ),
    "ade": KnownCorpus("ADE", "en", f"Gurulingappa et al. 2012, {_SPERT}"),
    "conll04": KnownCorpus("CoNLL04", "en", f"Roth and Yih 2004, {_SPERT}"),
    "cdee": KnownCorpus(
        "CHIP-CDEE", "zh", "CHIP 2021, part of CBLUE (Zhang et al. 2022). Its makers require an application"
    ),
}
# Synthetic examples that occur in no corpus.
_SAMPLES = {
    "en": "We compare dexamethasone with usual care in adults who have severe COVID-19 pneumonia.",
    "zh": "患者近三日头身剧痛，咽喉微痒，无发热。",
    "conll04": "The orchestra moved from Lisbon, Portugal, to Vienna.",
}
_OPTIONAL_PARTS = ("label_embedding", "relation_attention", "relation_crf")
_SCORE_TITLES = {"entity": "Entity", "relation": "Relation", "attribute": "Attribute", "finding": "Finding"}


def render_card(results: Mapping[str, Any], config: Any, repo_id: str | None = None) -> str:
    """Return the README.md of a trained model, from its results.json and its config, which may be a dict."""
    config = config if isinstance(config, Mapping) else config.to_dict()
    corpora, language = results["corpora"], results["language"]
    name = repo_id.rpartition("/")[2] if repo_id else results["model"]
    objective = config.get("objective", "joint")
    metadata = ModelCardData(
        model_name=name,
        base_model=results["base_model"],
        language=language,
        license=results["license"],
        library_name="transformers",
        pipeline_tag="token-classification",
        tags=["clinrel", "medical", "named-entity-recognition" if objective == "entities" else "relation-extraction"],
        eval_results=_list_eval_results(results, objective) or None,
    )
    return render_template(
        "model_card",
        metadata=metadata.to_yaml(),
        name=name,
        run=results,
        config=config,
        repo_id=repo_id,
        sample=_SAMPLES.get(corpora["train"]) or _SAMPLES.get((language or "en")[:2].lower(), "Put your text here."),
        sources=sorted({*results.get("named_sources", []), *filter(None, corpora.values())}),
        counts=results["counts"],
        scores=results["scores"] | results.get("agreement", {}),
        kinds=_SCORE_TITLES,
        is_learned=_is_learned,
        objective=objective,
        ablated_parts=[part for part in _OPTIONAL_PARTS if config.get(part) is False],
    )


def render_corpus_card(
    splits: Mapping[str, Sequence[Document]],
    files: Mapping[str, str],
    repo_id: str,
    corpus: str | None = None,
    license: str | None = None,
) -> str:
    """Return the README.md of a dataset. `files` has the file of each split; `corpus` is a key of `KNOWN_CORPORA`."""
    known = KNOWN_CORPORA[corpus] if corpus else None
    metadata = DatasetCardData(
        language=known and known.language,
        license=license or (known and known.license),
        task_categories=["token-classification"],
        tags=["clinrel", "relation-extraction", *["synthetic"] * str(corpus).startswith("starter:")],
        configs=[{"config_name": "default", "data_files": [{"split": s, "path": f} for s, f in files.items()]}],
    )
    counts = {split: count_corpus(documents) for split, documents in splits.items()}
    return render_template("corpus_card", metadata=metadata.to_yaml(), repo_id=repo_id, corpus=corpus, counts=counts)


def count_corpus(documents: Sequence[Document]) -> dict[str, Any]:
    entities = [entity for document in documents for entity in document["entities"]]
    labels = {
        "entities": (entity["type"] for entity in entities),
        "relations": (relation["type"] for document in documents for relation in document["relations"]),
        "attributes": (attribute["name"] for entity in entities for attribute in entity["attributes"]),
    }
    return {"documents": len(documents), "predicted": sum(map(is_prediction, documents))} | {
        kind: dict(sorted(Counter(names).items())) for kind, names in labels.items()
    }


def get_hub_base_model(start: str) -> str | None:
    """Return the Hub name of the encoder behind `start`. A directory has one only if clinrel wrote its results."""
    if not Path(start).exists():
        return start
    try:
        return json.loads(Path(start, "results.json").read_bytes())["base_model"]
    except OSError, ValueError, LookupError, TypeError:
        return None


def _is_learned(kind: str, given_entities: object, objective: str) -> bool:
    """Return False for given entities, which would score 100, and for the relations of an entity model."""
    return not ((given_entities and kind == "entity") or (objective == "entities" and kind == "relation"))


def _list_eval_results(results: Mapping[str, Any], objective: str) -> list[EvalResult]:
    entries, task_name = [], "Entity recognition" if objective == "entities" else "Relation extraction"
    for key, scores in results["scores"].items():
        split, _, given = key.partition("_")
        corpus = results["corpora"].get(split)
        title = KNOWN_CORPORA[corpus].title if corpus else "The author's corpus"
        title += ", which also chose the checkpoint and threshold" if split == "dev" else ""
        title += ", and which was trained on" if split in results.get("trained_splits", ()) else ""
        entries += [
            EvalResult(
                task_type="token-classification",
                task_name=task_name + (", entities given" if given else " from raw text"),
                dataset_type=(corpus or "unpublished").replace(":", "-"),
                dataset_name=title,
                dataset_split=split,
                dataset_config="given-entities" if given else "raw-text",
                metric_type=metric,
                metric_name=f"{name} {metric.replace('f1', 'F1')}",
                metric_value=round(float(scores[kind][metric]), 2),
            )
            for kind, name in _SCORE_TITLES.items()
            if kind in scores and _is_learned(kind, given, objective)
            for metric in ("precision", "recall", "f1")
        ]
    return entries


def _format_cell(name: object) -> str:
    """Return a code span for a table cell, which renders any label literally."""
    text = " ".join(str(name).split()).replace("|", r"\|")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def render_template(template: str, /, **context: Any) -> str:
    environment = Environment(
        loader=PackageLoader("clinrel.model_cards", ""),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["cell"] = _format_cell
    return environment.get_template(f"{template}.md.jinja").render(context, known=KNOWN_CORPORA)
