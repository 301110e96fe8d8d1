"""Vocabulary extension with the characters of a corpus that are unknown to the tokenizer."""

import hashlib
import logging
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from tokenizers.models import WordPiece
from transformers import PreTrainedModel

from clinrel.modeling.parsing import replace_surrogates
from clinrel.training.passages import split_passages

logger = logging.getLogger(__name__)

MIN_DOCUMENTS = 3  # a rarer character may be from a patient's name
_MAX_UNKNOWN_PERCENT = 25
_NOISE_SCALE = 0.25  # relative to the standard deviation of a script; distinguishes its new characters
# NFKC does not normalise these.
_ASCII_PUNCTUATION = str.maketrans("“”„‘’‚—–―−", "\"\"\"'''----")


class VocabularyReport(NamedTuple):
    added: int  # tokens; a letter takes two, word-initial and word-internal
    unknown_before: float  # percent of all tokens
    unknown_after: float


def extend_vocabulary(
    encoder: PreTrainedModel, tokenizer: Any, iter_texts: Callable[[], Iterable[str]]
) -> VocabularyReport:
    """Extend `tokenizer` and `encoder`, with or without a masked-LM head, in place. `iter_texts` yields documents.

    A word without unknown tokens keeps its tokenization. A byte-level tokenizer has no unknown token, and is unchanged.
    """
    before, characters = _find_unknown_characters(tokenizer, iter_texts())
    known = tokenizer.get_vocab()
    _add_tokens(tokenizer, characters)
    new = {token: index for token, index in tokenizer.get_vocab().items() if token not in known}
    if new:
        _add_embeddings(encoder, known, new, _get_subword_prefix(tokenizer))
    report = VocabularyReport(len(new), before, _find_unknown_characters(tokenizer, iter_texts())[0] if new else before)
    logger.info("Vocabulary: %d tokens added; unknown tokens were %.2f%% of the text and are now %.2f%%", *report)
    if before > _MAX_UNKNOWN_PERCENT:
        logger.warning("Much of the text was unknown to the tokenizer; check that the encoder matches the language")
    return report


def _find_unknown_characters(tokenizer: Any, texts: Iterable[str]) -> tuple[float, list[str]]:
    """Return the percentage of unknown tokens, and their characters that occur in `MIN_DOCUMENTS` distinct texts."""
    normalizer, unknown_id = tokenizer.backend_tokenizer.normalizer, tokenizer.unk_token_id
    document_digests: defaultdict[str, set[bytes]] = defaultdict(set)
    unknown_count = token_count = 0
    for text in texts:
        characters: set[str] = set()
        text_hash = hashlib.sha256()
        for passage in map(replace_surrogates, split_passages(text)):
            # Copies that differ in whitespace or a BOM have the same digest.
            text_hash.update("".join(passage.replace("\ufeff", "").split()).encode())
            encoding = tokenizer(passage, add_special_tokens=False, split_special_tokens=True, verbose=False)
            token_count += len(encoding["input_ids"])
            for position, token_id in enumerate(encoding["input_ids"]):
                if token_id == unknown_id:
                    unknown_count += 1
                    word = passage[slice(*encoding.token_to_chars(position))]
                    characters.update(normalizer.normalize_str(word) if normalizer else word)
        for character in characters:
            if len(document_digests[character]) < MIN_DOCUMENTS and not character.isspace():
                document_digests[character].add(text_hash.digest())
    frequent = sorted(character for character, documents in document_digests.items() if len(documents) == MIN_DOCUMENTS)
    return 100 * unknown_count / max(token_count, 1), frequent


def _get_subword_prefix(tokenizer: Any) -> str:
    return getattr(tokenizer.backend_tokenizer.model, "continuing_subword_prefix", None) or ""


def _add_tokens(tokenizer: Any, characters: list[str]) -> None:
    backend, vocabulary = tokenizer.backend_tokenizer, tokenizer.get_vocab()
    if not isinstance(backend.model, WordPiece):
        tokenizer.add_tokens([character for character in characters if character not in vocabulary])
        return
    # `add_tokens` would split a word at the new letter ("Hb" as "H b"), so the WordPiece vocabulary is replaced.
    prefix, next_id = _get_subword_prefix(tokenizer), max(vocabulary.values()) + 1
    tokens = [*characters, *(prefix + character for character in characters if _can_continue_word(backend, character))]
    if missing := [token for token in tokens if token not in vocabulary]:
        backend.model = WordPiece(
            vocabulary | {token: index for index, token in enumerate(missing, next_id)},
            unk_token=backend.model.unk_token,
            continuing_subword_prefix=prefix,
            max_input_chars_per_word=backend.model.max_input_chars_per_word,
        )


def _can_continue_word(backend: Any, character: str) -> bool:
    """Return False for Chinese characters and punctuation, which the pre-tokenizer always isolates."""
    word = backend.normalizer.normalize_str(f"a{character}") if backend.normalizer else f"a{character}"
    return not backend.pre_tokenizer or len(backend.pre_tokenizer.pre_tokenize_str(word)) == 1


@torch.no_grad()
def _add_embeddings(encoder: Any, known: dict[str, int], new: dict[str, int], prefix: str) -> None:
    if (size := max(new.values()) + 1) > encoder.get_input_embeddings().num_embeddings:
        with torch.random.fork_rng(devices=[]):  # preserves the caller's RNG state
            encoder.resize_token_embeddings(size, mean_resizing=False)
    tables = [encoder.get_input_embeddings().weight]
    if (head := encoder.get_output_embeddings()) is not None:
        tables += [table for table in head.parameters() if table is not tables[0]]

    scripts: defaultdict[str, list[int]] = defaultdict(list)
    for token, index in sorted(known.items()):
        if len(token) == 1:
            scripts[_get_script(token)].append(index)
    for table in tables:
        statistics: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}
        for token, index in new.items():
            if equivalent_ids := _find_equivalent_tokens(token, known, prefix):
                table[index] = table[equivalent_ids].mean(0)
                continue
            if (script := _get_script(token[-1])) not in statistics:
                statistics[script] = torch.std_mean(table[scripts[script] or sorted(known.values())], 0, correction=0)
            deviation, mean = statistics[script]
            noise = torch.randn(mean.shape, generator=torch.Generator().manual_seed(index))
            table[index] = mean + _NOISE_SCALE * deviation * noise.to(mean)


def _find_equivalent_tokens(token: str, known: dict[str, int], prefix: str) -> list[int]:
    """Return the ids that spell the normalised or lowercase form of `token`, in the same word position if possible."""
    character, token_prefix = token[-1], token[:-1]
    normalized = unicodedata.normalize("NFKC", character).translate(_ASCII_PUNCTUATION).strip()
    for form in filter(None, (character.lower(), normalized, normalized.lower())):
        for start in (token_prefix, "", prefix):
            for pieces in ([start + form], [start + letter for letter in form]):
                if all(piece in known for piece in pieces):
                    return [known[piece] for piece in pieces]
    return []


def _get_script(character: str) -> str:
    """Return the script of a letter, such as CJK or LATIN, or the Unicode category of any other character."""
    return unicodedata.name(character, "?").split()[0] if character.isalpha() else unicodedata.category(character)[0]
