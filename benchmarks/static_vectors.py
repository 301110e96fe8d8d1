"""Train word2vec vectors on unlabelled text, and save them as an encoder with no layers, for the papers' baselines.

python benchmarks/static_vectors.py OUT INPUT...      (needs gensim)
"""

import argparse
from pathlib import Path

import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from transformers import BertConfig, BertModel, PreTrainedTokenizerFast

from clinrel.datasets_scripts.reader import read_documents
from clinrel.datasets_scripts.reading import ReadOptions
from clinrel.modeling.sentences import split_sentences

SPECIAL_TOKENS = ["[PAD]", "[UNK]"]
VECTOR_SIZE = 100


def save_static_encoder(words: list[str], vectors: torch.Tensor, directory: Path) -> None:
    backend = Tokenizer(models.WordLevel({word: index for index, word in enumerate(SPECIAL_TOKENS + words)}, "[UNK]"))
    backend.normalizer, backend.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="[PAD]", unk_token="[UNK]").save_pretrained(directory)
    sizes = {"vocab_size": len(SPECIAL_TOKENS) + len(words), "hidden_size": vectors.shape[1]}
    torch.manual_seed(0)
    encoder = BertModel(BertConfig(**sizes, num_hidden_layers=0, num_attention_heads=1))
    with torch.no_grad():
        encoder.embeddings.word_embeddings.weight[len(SPECIAL_TOKENS) :] = vectors
        encoder.embeddings.position_embeddings.weight.zero_()
    encoder.save_pretrained(directory)


def main() -> None:
    from gensim.models import Word2Vec

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("inputs", nargs="+")
    args = parser.parse_args()
    normalize, split = normalizers.BertNormalizer().normalize_str, pre_tokenizers.BertPreTokenizer().pre_tokenize_str
    sentences = [
        [word for word, _ in split(normalize(document["text"][start:end]))]
        for document in read_documents(args.inputs, ReadOptions(labels=False))
        for start, end in split_sentences(document["text"])
    ]
    vectors = Word2Vec(sentences, vector_size=VECTOR_SIZE, min_count=3, epochs=10, workers=1, seed=0).wv
    save_static_encoder(vectors.index_to_key, torch.tensor(vectors.vectors), args.output)


if __name__ == "__main__":
    main()
