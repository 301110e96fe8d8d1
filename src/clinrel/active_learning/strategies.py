"""The uncertainty of a prediction, and the strategies that select a batch from a shortlist."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import batched
from typing import Any

import torch
from torch import Tensor

from clinrel.modeling.documents import Document, Entity

# Limits the advantage of long documents, which take longer to label.
_MAX_UNCERTAINTY_TERMS = 20
# The factor by which each labelled occurrence of a name reduces the value of another.
_NAME_DISCOUNT = 0.5
_EMBEDDING_BATCH_SIZE = 32


def compute_uncertainty(document: Document) -> float:
    """Return the summed entropy, in bits, of the most uncertain entities and relations of a prediction."""
    return sum(entropy for entropy, _ in _list_uncertainty_terms(document))


def select_by_coverage(documents: Sequence[Document], count: int, labeled: Sequence[Document]) -> list[int]:
    """Return the indices of uncertain `documents` whose entity names are rare in `labeled` and in the selection."""
    name_counts = Counter(name for document in labeled for name in {*map(_get_name, document.get("entities", []))})
    weights: list[defaultdict[str, float]] = [defaultdict(float) for _ in documents]
    for document, document_weights in zip(documents, weights, strict=True):
        for entropy, entities in _list_uncertainty_terms(document):
            for entity in entities:
                document_weights[_get_name(entity)] += entropy / len(entities)

    def compute_gain(index: int) -> float:
        return sum(weight * _NAME_DISCOUNT ** name_counts[name] for name, weight in weights[index].items())

    return _select_greedily(len(documents), count, compute_gain, lambda index: name_counts.update(list(weights[index])))


def select_by_distance(documents: Sequence[Document], count: int, model: Any) -> list[int]:
    """Return the indices of uncertain `documents` whose embeddings are far from each other."""
    embeddings, uncertainties = _embed_documents(documents, model), list(map(compute_uncertainty, documents))
    distances = torch.ones(len(documents))

    def update_distances(index: int) -> None:
        distances.clamp_(max=1 - embeddings @ embeddings[index])

    return _select_greedily(
        len(documents), count, lambda index: uncertainties[index] * float(distances[index]), update_distances
    )


def _select_greedily(
    size: int, count: int, compute_gain: Callable[[int], float], record_selection: Callable[[int], None]
) -> list[int]:
    """Repeatedly select the index with the largest gain. Gains never increase, so they are recomputed lazily."""
    heap = sorted((-compute_gain(index), index) for index in range(size))
    selected: list[int] = []
    while heap and len(selected) < count:
        _, index = heapq.heappop(heap)
        entry = -compute_gain(index), index
        if heap and entry > heap[0]:
            heapq.heappush(heap, entry)
        else:
            selected.append(index)
            record_selection(index)
    return selected


def _list_uncertainty_terms(document: Document) -> list[tuple[float, list[Entity]]]:
    entities = {entity["id"]: entity for entity in document["entities"]}
    # An entity is on the best tag path, so a score below 0.5 means that several other spans compete with it.
    terms = [(_compute_entropy(max(entity["score"], 0.5)), [entity]) for entity in entities.values()]
    terms += [
        (_compute_entropy(relation["score"]), [entities[relation["head"]], entities[relation["tail"]]])
        for relation in document["relations"]
    ]
    return heapq.nlargest(_MAX_UNCERTAINTY_TERMS, terms, key=lambda term: term[0])


def _compute_entropy(probability: float) -> float:
    return -sum(value * math.log2(value) for value in (probability, 1 - probability) if value > 0)


def _get_name(entity: Entity) -> str:
    return " ".join(entity["text"].casefold().split())


@torch.inference_mode()
def _embed_documents(documents: Sequence[Document], model: Any) -> Tensor:
    """Return the centred, normalised mean token state of the first window of each document."""
    means = []
    for batch in batched(documents, _EMBEDDING_BATCH_SIZE):  # noqa: B911
        texts = [document["text"][: 10 * model.config.max_tokens] for document in batch]
        inputs = model.tokenizer(
            texts, padding=True, truncation=True, max_length=model.config.max_tokens, return_tensors="pt"
        ).to(model.device)
        mask = inputs["attention_mask"]
        states = model.encode(inputs["input_ids"], mask).float() * mask.unsqueeze(2)
        means.append((states.sum(1) / mask.sum(1, keepdim=True)).cpu())
    embeddings = torch.cat(means)
    return torch.nn.functional.normalize(embeddings - embeddings.mean(0), dim=1)
