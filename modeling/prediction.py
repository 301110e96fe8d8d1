"""Prediction for one batch of windows: the backend computes logits, and the host decodes them.

B windows, W words, E entities, P pairs, L tag layers, K tags, R relation types, A attributes.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from .backend import Task, TorchBackend
from .batches import WindowBatch, encode_mentions
from .decoding import SCORE_DIGITS, WindowResult
from .devices import move_to_device, start_host_copy
from .documents import ClinrelError
from .features import Entities, Pairs, Words
from .tagging import Mention, decode_tags, join_fragments

# The heads take about 10 kB per candidate pair, and as much per word of each head entity's window.
PAIRS_PER_BATCH_TOKEN = 4
# Candidate selection takes about 50 bytes per cell of a [B, E, E] table.
CELLS_PER_BATCH_TOKEN = 256
LINK_THRESHOLD = 0.5
# Three scores are rounded on the way to a relation's reported score.
_ROUNDING_MARGIN = 2 * 10**-SCORE_DIGITS

Features = TypeVar("Features", Entities, Pairs)


class BatchPredictor:
    def __init__(self, model: Any, backend: TorchBackend, threshold: float, batch_tokens: int) -> None:
        self.model, self.backend, self.threshold = model, backend, threshold
        budget = max(batch_tokens, backend.batch_tokens)
        self.max_pairs, self.max_cells = PAIRS_PER_BATCH_TOKEN * budget, CELLS_PER_BATCH_TOKEN * budget
        # With `trust_remote_code`, a checkpoint of release 0.1 brings a model class that decodes by itself.
        self.has_stages = hasattr(model, "tag_words")
        if self.has_stages:
            self.tag_decoder = model.tagger.create_decoder()
            self.decode_relations = model.relation_head.create_decoder()

    @torch.inference_mode()
    def predict_batch(self, batch: WindowBatch) -> Task[list[WindowResult]]:
        """Return the given or predicted mentions of each window, with their attributes and relations."""
        inputs = {name: move_to_device(values, self.backend.device) for name, values in batch.inputs.items()}
        tokens = self.backend.encode_tokens(inputs["input_ids"], inputs["attention_mask"])
        word_inputs = (tokens, inputs["word_tokens"], inputs["word_shapes"], inputs["sentence_ids"])
        if not self.has_stages:
            return self.model.predict(self.model.reader(*word_inputs), self.threshold, batch.mentions)
        states, emissions = self.backend.run_stage("tag_words", *word_inputs)
        wait_for_emissions = start_host_copy(emissions)
        del tokens, word_inputs
        yield

        emissions, sentence_ids = wait_for_emissions().numpy(), torch.from_numpy(batch.inputs["sentence_ids"])
        if not np.isfinite(emissions).all():
            raise ClinrelError(
                f"the model's output is not finite in {str(self.model.dtype).removeprefix('torch.')}; if the encoder "
                'overflowed in half precision, use `dtype="float32"`'
            )
        sentence_range = torch.arange(int(sentence_ids.max()) + 1, device=self.backend.device)
        words = Words(states, inputs["word_shapes"], inputs["sentence_ids"], sentence_range)
        if batch.mentions is None:
            scores = self._decode_fragments(emissions, batch.inputs["sentence_ids"] >= 0)
            if self.model.linker is not None:
                scores = yield from self._link_fragments(words, sentence_ids, scores)
            results = [WindowResult(sorted(mention_scores), mention_scores) for mention_scores in scores]
        else:
            results = [WindowResult(mentions, {}) for mentions in batch.mentions]
        for rows, entities in self._split_rows([result.mentions for result in results], sentence_ids):
            yield from self._classify_entities(words.select_rows(rows), entities, results[rows], batch.owned[rows])
        return results

    def _decode_fragments(self, emissions: np.ndarray, mask: np.ndarray) -> list[dict[Mention, float]]:
        """A tag's score is its marginal and, at the end of a fragment, at most the probability of ending there."""
        window_count, length, layer_count, _ = emissions.shape
        emissions, mask = emissions.swapaxes(1, 2).reshape(-1, length, emissions.shape[3]), mask.repeat(layer_count, 0)
        tags = self.tag_decoder.find_best_tags(emissions, mask)
        marginals = self.tag_decoder.compute_marginals(emissions, mask)
        rows, columns = np.arange(len(tags))[:, None], np.arange(length)
        scores = marginals[rows, columns, tags]
        inside_tags = (tags + tags % 2)[:, :-1]  # the I tags that would continue the fragments
        continuation = marginals[rows, columns[1:], inside_tags] * ((tags[:, 1:] != inside_tags) & mask[:, 1:])
        scores[:, :-1] = np.minimum(scores[:, :-1], 1 - continuation)
        shape = (window_count, layer_count, length)
        return list(map(decode_tags, tags.reshape(shape).tolist(), scores.reshape(shape).tolist()))

    def _link_fragments(
        self, words: Words, sentence_ids: Tensor, scores: list[dict[Mention, float]]
    ) -> Task[list[dict[Mention, float]]]:
        fragments, joined, decode_links = list(map(sorted, scores)), list(scores), self.model.linker.create_decoder()
        for rows, entities in self._split_rows(fragments, sentence_ids):
            row_words = words.select_rows(rows)
            device_entities, row_fragments = self._move_features(entities), fragments[rows]
            links: list[dict[tuple[Mention, Mention], float]] = [{} for _ in row_fragments]
            for pairs in self.model.find_link_pairs(entities).split_groups(self.max_pairs, 0):
                wait_for_logits = self._start_stage(
                    "score_links", row_words, device_entities, self._move_features(pairs)
                )
                yield
                probabilities = decode_links(wait_for_logits(), pairs)
                for row, first, second, _, score in _list_pairs(probabilities >= LINK_THRESHOLD, probabilities, pairs):
                    links[row][row_fragments[row][first], row_fragments[row][second]] = score
            joined[rows] = map(join_fragments, scores[rows], links)
        return joined

    def _classify_entities(
        self, words: Words, entities: Entities, results: list[WindowResult], owned: list[tuple[int, int]]
    ) -> Task[None]:
        """Add the attributes and relations of `entities` to `results`."""
        device_entities, wait_for_attributes = self._move_features(entities), None
        if self.model.attribute_head is not None:
            wait_for_attributes = self._start_stage("score_attributes", words.states, device_entities)
        if self.model.config.objective != "entities":
            weights = _get_score_bounds(results, owned, entities.types.shape[1])
            for pairs in self.model.find_relation_pairs(entities).split_groups(self.max_pairs, words.states.shape[1]):
                wait_for_logits = self._start_stage(
                    "score_relations", words, device_entities, self._move_features(pairs)
                )
                yield
                scores = self.decode_relations(wait_for_logits(), pairs)
                bounds = scores * (weights[pairs.window, pairs.head] * weights[pairs.window, pairs.tail]).unsqueeze(1)
                # A score of zero marks a label that the pair cannot take.
                is_kept = (bounds >= self.threshold - _ROUNDING_MARGIN) & (scores > 0)
                for row, head, tail, label, score in _list_pairs(is_kept, scores, pairs):
                    results[row].relations.append((head, tail, label, score))
        if wait_for_attributes is not None:
            yield
            probabilities = wait_for_attributes().softmax(3)[..., 1:]  # class 0 is "not set"
            is_set = probabilities.sum(3) > self.model.config.attribute_threshold
            values = probabilities[is_set].argmax(1).tolist()
            for (row, entity, attribute), value in zip(is_set.nonzero().tolist(), values, strict=True):
                results[row].attributes.append((entity, attribute, value))

    def _split_rows(self, mentions: Sequence[list[Mention]], sentence_ids: Tensor) -> Iterator[tuple[slice, Entities]]:
        """Yield ranges of windows whose entity-by-entity tables fit `max_cells`, and their entities on the host."""
        step = max(self.max_cells // max(1, *map(len, mentions)) ** 2, 1)
        for start in range(0, len(mentions), step):
            if any(mentions[(rows := slice(start, start + step))]):
                types, masks = encode_mentions(mentions[rows], sentence_ids.shape[1])
                yield rows, Entities.from_masks(types, masks, sentence_ids[rows])

    def _move_features(self, features: Features) -> Features:
        if not self.backend.is_asynchronous:
            return features
        return type(features)(*(move_to_device(values, self.backend.device) for values in features))

    def _start_stage(self, name: str, *inputs: Any) -> Callable[[], Tensor]:
        return start_host_copy(self.backend.run_stage(name, *inputs))


def _get_score_bounds(results: list[WindowResult], owned: list[tuple[int, int]], entity_count: int) -> Tensor:
    """Return upper bounds [B, E] of the entities' reported scores: another window scores a mention that it owns."""
    bounds = np.ones((len(results), entity_count), np.float32)
    for row, (result, (start, end)) in enumerate(zip(results, owned, strict=True)):
        if result.scores:
            bounds[row, : len(result.mentions)] = [
                result.scores[mention] if start <= mention.fragments[0][0] < end else 1 for mention in result.mentions
            ]
    return torch.from_numpy(bounds)


def _list_pairs(is_kept: Tensor, scores: Tensor, pairs: Pairs) -> Iterator[tuple[int, int, int, int, float]]:
    """Yield the window, head, tail, label and score wherever `is_kept` [P, R] is true."""
    pair, label = is_kept.nonzero(as_tuple=True)
    columns = (pairs.window[pair], pairs.head[pair], pairs.tail[pair], label, scores[pair, label])
    return zip(*(column.tolist() for column in columns), strict=True)
