"""flair's RelationClassifier, which encodes each pair of given entities. Runs in its own environment."""

import random
import re
from bisect import bisect_left
from itertools import pairwise
from typing import Any

import flair
import torch
from flair.data import Dictionary, Relation, Sentence
from flair.embeddings import TransformerDocumentEmbeddings
from flair.models import RelationClassifier
from serving import Example, serve_requests

BATCH_SIZE = 8


class FlairPeer:
    model: Any

    def configure(self, word_pattern: str, entity_types: list[str], relations: dict[str, list[list[str]]]) -> None:
        flair.device = torch.device("cpu")
        self.word, self.entity_types, self.relations = re.compile(word_pattern), entity_types, relations

    def train(self, encoder: str, examples: list[Example], steps: int, path: str) -> None:
        flair.set_seed(0)
        labels = Dictionary(add_unk=False)
        for name in self.relations:
            labels.add_item(name)
        self.model = RelationClassifier(
            TransformerDocumentEmbeddings(encoder, fine_tune=True),
            labels,
            label_type="relation",
            entity_label_types={"ner": set(self.entity_types)},
            entity_pair_labels={(head, tail) for pairs in self.relations.values() for head, tail in pairs},
            max_allowed_tokens_between_entities=None,
        )
        related = [example for example in examples if example["relations"]]
        pairs = self.model.transform_sentence(
            list(map(self._build_sentence, random.choices(related, k=steps * BATCH_SIZE)))
        )
        optimizer = torch.optim.AdamW(self.model.parameters(), 5e-5, fused=True)
        self.model.train()
        for _ in range(steps):
            batch = random.sample(pairs, BATCH_SIZE)
            optimizer.zero_grad()
            self.model.forward_loss(batch)[0].backward()
            optimizer.step()
            for pair in batch:
                pair.clear_embeddings()
        self.model.save(path)

    def load(self, path: str) -> None:
        self.model = RelationClassifier.load(path).eval()

    def predict(self, examples: list[Example], batch_size: int) -> dict[str, Any]:
        """The relations, and how many pairs were classified: the proof that none was dropped."""
        sentences = [self._build_sentence({**example, "relations": []}) for example in examples]
        batches: list[int] = []
        with self.model.decoder.register_forward_hook(lambda module, inputs, scores: batches.append(len(scores))):
            self.model.predict(sentences, mini_batch_size=batch_size)
        relations = [
            [index, relation.first[0].idx, relation.second[0].idx, relation.tag]
            for index, sentence in enumerate(sentences)
            for relation in sentence.get_relations("relation")
        ]
        return {"pairs": sum(batches), "relations": relations}

    def _build_sentence(self, example: Example) -> Any:
        text = example["text"]
        cuts = sorted({0, len(text), *(offset for entity in example["entities"] for offset in entity[:2])})
        words = [word for start, end in pairwise(cuts) for word in self.word.finditer(text, start, end)]
        sentence, starts, spans = Sentence([word[0] for word in words]), [word.start() for word in words], []
        for start, end, kind in example["entities"]:
            spans.append(sentence[bisect_left(starts, start) : bisect_left(starts, end)])
            spans[-1].add_label("ner", kind)
        for head, tail, kind in example["relations"]:
            Relation(spans[head], spans[tail]).add_label("relation", kind)
        return sentence


if __name__ == "__main__":
    serve_requests(FlairPeer())
