"""Windows to tensors. B windows, T tokens, W words, E entities, L tag layers, R relation types, A attributes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from .configuration import ClinrelConfig
from .documents import ClinrelError, Document, Span
from .parsing import replace_surrogates
from .tagging import Mention, encode_links, encode_tags, split_fragments
from .windows import Window, Windower

IGNORE_INDEX = -100
_LENGTH_MULTIPLE = 4


@dataclass
class WindowBatch:
    """The inputs of one inference batch."""

    inputs: dict[str, np.ndarray]
    owned: list[Span]  # `Window.owned`
    mentions: list[list[Mention]] | None  # with given entities

    def select_rows(self, rows: slice) -> "WindowBatch":
        inputs = {name: values[rows] for name, values in self.inputs.items()}
        return WindowBatch(inputs, self.owned[rows], self.mentions and self.mentions[rows])


class WindowCollator:
    """Splits documents into the examples of a `Trainer`, and is its `data_collator`.

    Args:
        config: The model's config, which sets the labels and the window sizes.
        tokenizer: The encoder's fast tokenizer.

    Raises:
        ClinrelError: If `tokenizer` is not a fast tokenizer.

    Example:
        >>> from clinrel import load_corpus, load_model
        >>> model = load_model("my-model")
        >>> collator = WindowCollator(model.config, model.tokenizer)
        >>> batch = collator(collator.windows(load_corpus(["my-corpus"]))[:2])
        >>> len(batch["input_ids"])
        2
    """

    def __init__(self, config: ClinrelConfig, tokenizer: PreTrainedTokenizerBase) -> None:
        if not tokenizer.is_fast:
            raise ClinrelError("`tokenizer` is not a fast tokenizer, so it gives no offsets; choose another encoder")
        self.tokenizer, self.pad_id, self.unknown_id = tokenizer, tokenizer.pad_token_id or 0, tokenizer.unk_token_id
        self.schema = config.get_schema()
        probe = tokenizer("a", return_special_tokens_mask=True)
        text_indices = [index for index, is_special in enumerate(probe["special_tokens_mask"]) if not is_special]
        self.prefix, self.suffix = probe["input_ids"][: text_indices[0]], probe["input_ids"][text_indices[-1] + 1 :]
        max_tokens = config.max_tokens - len(self.prefix) - len(self.suffix)
        # Byte-level BPE encodes the space before a word into its first token.
        keep_space = getattr(config, "keep_sentence_space", False) and tokenizer.tokenize(" a") != tokenizer.tokenize(
            "a"
        )
        self.windower = Windower(
            self._tokenize, self.schema, min(config.window_tokens, max_tokens), max_tokens, keep_space
        )

    def windows(self, documents: Sequence[Document], with_labels: bool = True) -> list[Window]:
        """Split documents into windows of whole sentences.

        Args:
            documents: The documents to split.
            with_labels: Whether to assign the documents' entities and relations to the windows.

        Returns:
            The windows in text order. The list serves as a `Trainer` dataset.

        Raises:
            ClinrelError: If `with_labels` is set and a document is unlabelled or has an unknown entity type.

        Example:
            >>> from clinrel import load_model
            >>> model = load_model("my-model")
            >>> collator = WindowCollator(model.config, model.tokenizer)
            >>> collator.windows([{"id": "1", "text": "Zinc for cough"}], with_labels=False)[0].words
            [(0, 4), (5, 8), (9, 14)]
        """
        if with_labels and (unlabelled := next((item for item in documents if "entities" not in item), None)):
            raise ClinrelError(f"document {unlabelled['id']} has no entities: give it an .ann file or an entities list")
        return self.windower.split(documents, with_labels)

    def __call__(self, windows: Sequence[Window]) -> dict[str, Tensor]:
        """Return the keyword arguments of the model's `forward` for `windows`, with their labels."""
        batch = {name: torch.from_numpy(values) for name, values in self.collate_inputs(windows).items()}
        # A CPU compiles its bfloat16 kernels for each shape, so training uses few distinct lengths.
        token_count = batch["input_ids"].shape[1]
        padding = (0, min(-token_count % _LENGTH_MULTIPLE, max(self.windower.max_tokens - token_count, 0)))
        for name, value in (("input_ids", self.pad_id), ("attention_mask", 0)):
            batch[name] = torch.nn.functional.pad(batch[name], padding, value=value)
        length = batch["sentence_ids"].shape[1]
        mentions = [window.mentions for window in windows]
        fragments = list(map(split_fragments, mentions))
        batch["entity_types"], batch["entity_words"] = encode_mentions(mentions, length)
        # [B, W, L]: a `Trainer` can concatenate batches only if they differ in dimension 1 alone.
        tags = torch.tensor([encode_tags(row, self.schema.tag_layers, length) for row in fragments]).transpose(1, 2)
        batch["labels"] = tags.masked_fill(batch["sentence_ids"].unsqueeze(2) < 0, IGNORE_INDEX).contiguous()
        batch["relations"], batch["attributes"] = self._encode_targets(windows, batch["entity_types"].shape[1])
        if self.schema.discontinuous:
            batch["fragment_types"], batch["fragment_words"] = encode_mentions(fragments, length)
            fragment_count = batch["fragment_types"].shape[1]
            links = np.zeros((len(windows), fragment_count, fragment_count, 1), bool)
            for row, row_fragments in enumerate(fragments):
                for first, second in encode_links(mentions[row]):
                    links[row, row_fragments.index(first), row_fragments.index(second)] = True
            batch["links"] = torch.from_numpy(links)
        return batch

    def collate_inputs(self, windows: Sequence[Window]) -> dict[str, np.ndarray]:
        """Return the padded inputs of `windows`, without labels."""
        token_ids = [self.prefix + window.token_ids + self.suffix for window in windows]
        token_mask, word_mask = _make_mask(token_ids), _make_mask([window.words for window in windows])
        word_tokens = np.zeros((*word_mask.shape, 2), np.int64)
        token_ranges = chain.from_iterable(chain.from_iterable(window.word_tokens for window in windows))
        word_tokens[word_mask] = np.fromiter(token_ranges, np.int64).reshape(-1, 2)
        return {
            "input_ids": _pad_rows(token_ids, token_mask, self.pad_id),  # [B, T]
            "attention_mask": token_mask.astype(np.int64),  # [B, T]
            "word_tokens": word_tokens + len(self.prefix),  # [B, W, 2]
            "word_shapes": _pad_rows([window.shapes for window in windows], word_mask, 0),  # [B, W]
            "sentence_ids": _pad_rows([window.sentence_ids for window in windows], word_mask, -1),  # [B, W]
        }

    def _encode_targets(self, windows: Sequence[Window], entity_count: int) -> tuple[Tensor, Tensor]:
        relation_types, names = self.schema.relation_types, self.schema.attribute_names
        relations = np.zeros((len(windows), entity_count, entity_count, len(relation_types)), bool)  # [B, E, E, R]
        attributes = np.zeros((len(windows), entity_count, len(names)), np.int64)  # [B, E, A]; 0 is "not set"
        for row, window in enumerate(windows):
            for head, tail, name in window.relations:
                if name in relation_types:
                    relations[row, head, tail, relation_types.index(name)] = True
            for column, entity in enumerate(window.entities):
                for attribute in entity["attributes"]:
                    values = self.schema.attributes.get(attribute["name"], {}).get("values", [])
                    if attribute["value"] in values:
                        attributes[row, column, names.index(attribute["name"])] = values.index(attribute["value"]) + 1
        return torch.from_numpy(relations), torch.from_numpy(attributes)

    def _tokenize(self, sentences: list[str]) -> list[tuple[list[int], list[Span]]]:
        encoded = self.tokenizer(
            [replace_surrogates(sentence) for sentence in sentences],
            add_special_tokens=False,
            split_special_tokens=True,  # "[SEP]" in a note is text
            truncation=False,
            return_offsets_mapping=True,
            return_attention_mask=False,
            return_token_type_ids=False,
            verbose=False,
        )
        return list(zip(encoded["input_ids"], encoded["offset_mapping"], strict=True))


def encode_mentions(mentions: Sequence[Sequence[Mention]], length: int) -> tuple[Tensor, Tensor]:
    """Return the types [B, E], with -1 for padding, and the mask of each mention's words [B, E, W]."""
    types = _pad_rows([[mention.type for mention in row] for row in mentions], _make_mask(mentions), -1)
    words = np.zeros((*types.shape, length), bool)
    for row, row_mentions in enumerate(mentions):
        for column, mention in enumerate(row_mentions):
            for start, end in mention.fragments:
                words[row, column, start:end] = True
    return torch.from_numpy(types), torch.from_numpy(words)


def _make_mask(rows: Sequence[Sequence[object]]) -> np.ndarray:
    lengths = list(map(len, rows))
    return np.arange(max(1, *lengths)) < np.array(lengths)[:, None]


def _pad_rows(rows: Sequence[Sequence[int]], mask: np.ndarray, padding_value: int) -> np.ndarray:
    padded = np.full(mask.shape, padding_value, np.int64)
    padded[mask] = np.fromiter(chain.from_iterable(rows), np.int64)
    return padded
