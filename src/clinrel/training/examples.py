"""The training examples and their order. Both are functions of the seed and the epoch, so resuming is exact."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace

from torch import Tensor
from torch.utils.data import Dataset

from clinrel.modeling.batches import WindowCollator
from clinrel.modeling.documents import Document, get_extent, make_entity
from clinrel.modeling.windows import Window

Augmentation = Callable[[Document, random.Random], Document]
_BATCHES_PER_BUCKET = 12


class WindowDataset(Dataset[list[Window]]):
    """Indexed by (epoch, window index). An example is a list, because augmentation can split a window in two."""

    def __init__(
        self, documents: Sequence[Document], collator: WindowCollator, augmentations: Sequence[Augmentation], seed: int
    ) -> None:
        self.documents, self.collator, self.augmentations, self.seed = documents, collator, augmentations, seed
        self.windows = collator.windows(documents)
        self.passage_windower = replace(collator.windower, window_tokens=collator.windower.max_tokens)

    def __len__(self) -> int:
        return len(self.windows)

    def __getitem__(self, key: tuple[int, int]) -> list[Window]:
        window = self.windows[key[1]]
        if not self.augmentations or not window.entities:
            return [window]
        passage, rng = extract_passage(self.documents[window.document], window), random.Random(f"{self.seed} {key}")
        for augment in self.augmentations:
            passage = augment(passage, rng)
        return self.passage_windower.split([passage], with_labels=True)

    def collate(self, examples: Sequence[list[Window]]) -> dict[str, Tensor]:
        return self.collator([window for example in examples for window in example])

    def get_order(self, epoch: int, batch_size: int) -> list[int]:
        """Return the indices of shuffled batches of windows of similar length, which need little padding."""
        rng = random.Random(f"{self.seed} {epoch}")
        order = rng.sample(range(len(self)), len(self))
        full_length, bucket_size = len(order) - len(order) % batch_size, batch_size * _BATCHES_PER_BUCKET
        batches = []
        for start in range(0, full_length, bucket_size):
            bucket = order[start : min(start + bucket_size, full_length)]
            bucket.sort(key=lambda index: len(self.windows[index].token_ids))
            batches += [bucket[offset : offset + batch_size] for offset in range(0, len(bucket), batch_size)]
        rng.shuffle(batches)
        return [index for batch in [*batches, order[full_length:]] for index in batch]


def extract_passage(document: Document, window: Window) -> Document:
    """Return the text and labels of `window` as a separate document."""
    start, end = window.words[0][0], window.words[-1][1]
    if window.entities:
        entity_start, entity_end = get_extent(*window.entities)
        start, end = min(start, entity_start), max(end, entity_end)
    text, entities = document["text"][start:end], []
    for entity in window.entities:
        offsets = [(first - start, last - start) for first, last in entity["offsets"]]
        entities.append(make_entity(entity["id"], entity["type"], offsets, text))
        entities[-1]["attributes"] = entity["attributes"]
    return {
        "id": document["id"],
        "text": text,
        "entities": entities,
        "relations": [
            {"type": label, "head": entities[head]["id"], "tail": entities[tail]["id"]}
            for head, tail, label in window.relations
        ],
    }
