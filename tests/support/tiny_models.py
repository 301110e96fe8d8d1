"""Tiny corpora, tiny encoders, and both models trained on them once per test run."""

import json
import string

import pytest

from clinrel.datasets_scripts.formats.documents_jsonl import serialize_document
from clinrel.datasets_scripts.formats.markup import parse_markup

TRIALS = [
    parse_markup(f"trial{number}", marked)
    for number, marked in enumerate(
        [
            "{Remdesivir|Dr1} in {severe|Se2>1} {COVID-19|Di>1,2}\nWe test {heparin|Dr3} for {viral pneumonia|Di>3}.",
            "We test {heparin|Dr1} and {zinc|Dr2} for {COVID-19|Di>1,2}. {Fever|Sy} is common.",
            "{Zinc|Dr1} for {cough|Sy>1}. Adults with {asthma|Di>2} need {oxygen therapy|Pr2}.",
            "{Ferritin|It1} in {mild|Se2} {viral pneumonia|Di>1,2}",
            "{Asthma|Di} is common, and {zinc|Dr} is cheap.",
            "Adults with {COVID-19|Di>1} need {remdesivir|Dr1}. We test nothing.",
        ]
    )
]
NOTES = [
    parse_markup(f"note{number}", marked)
    for number, marked in enumerate(
        [
            "主诉：{头|b1}{身|b2}{强|d>3}{痛|s3>1,2}，无{发热|s!}。",
            "{发热|s}，{咳嗽|s1}{加重|d>1}。既往史：{胸|b2}{闷|s>2}。",
            "无{头|b1}{痛|s!>1}、{咳嗽|s!}，{不寐|s}。",
            "{舌|b1}{红|s>1}，{脉|b2}{弦|s>2}{细|s>2}。",
            "{胸|b1}{微|d>2}{痛|s2>1}，{无汗|s}，二便调。",
            "{咳嗽|s}，无{胸|b1}{闷|s!>1}。{身|b2}{痛|s>2}。",
        ]
    )
]
CORPORA = {"trials": TRIALS, "tcm": NOTES}
TINY_OPTIONS = [
    *("--state_size=32", "--pair_size=32", "--dropout=0", "--entity_swap=0", "--denial_rate=0", "--bf16=false"),
    *("--learning_rate=3e-3", "--head_learning_rate=1e-2", "--freeze_embeddings=false", "--disable_tqdm=true"),
]


def write_jsonl(path, documents):
    path.write_text("".join(serialize_document(document).rstrip("\n") + "\n" for document in documents), "utf-8")
    return path


def split_scores(documents):
    """Return the documents without their scores, and the scores."""
    text = json.dumps(documents)
    scores = []
    return json.loads(text, parse_float=lambda number: scores.append(float(number))), scores


def build_encoder(directory, kind):
    """Save a random one-layer BERT or MPNet whose vocabulary covers both corpora."""
    import torch
    import transformers

    text = " ".join(document["text"] for document in TRIALS + NOTES).lower()
    letters = string.ascii_lowercase + string.digits
    words = {word.strip(".,") for word in text.split() if word.isascii() and word != "remdesivir"}
    pieces = sorted({*text.replace(" ", "").replace("\n", ""), *letters, *words, *(f"##{c}" for c in letters)})
    if kind == "mpnet":
        tokens, tokenizer_class = ["<s>", "<pad>", "</s>", "[UNK]", "<mask>", *pieces], transformers.MPNetTokenizer
    else:
        tokens, tokenizer_class = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces], transformers.BertTokenizer
    tokenizer_class(vocab={token: index for index, token in enumerate(tokens)}).save_pretrained(directory)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "num_hidden_layers": 1}
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(tokens), max_position_embeddings=130, **sizes)
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(directory)
    return directory


@pytest.fixture(scope="session")
def encoders(tmp_path_factory):
    """Recipe name -> the directory of a tiny encoder of that recipe's kind."""
    return {
        recipe: build_encoder(tmp_path_factory.mktemp(kind), kind)
        for recipe, kind in [("trials", "mpnet"), ("tcm", "bert")]
    }


@pytest.fixture(scope="session")
def corpus_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("corpora")
    return {recipe: write_jsonl(directory / f"{recipe}.jsonl", documents) for recipe, documents in CORPORA.items()}


@pytest.fixture(scope="session")
def train_command(encoders, corpus_files):
    """The arguments of `clinrel` that train a tiny model. Later options override earlier ones."""

    def build_command(recipe, output, *options):
        data = [f"{name}={corpus_files[recipe]}" for name in ("--train_data", "--eval_data") if name not in options]
        argv = ["train", recipe, *data, "--encoder", encoders[recipe], "--output_dir", output, *TINY_OPTIONS, *options]
        return list(map(str, argv))

    return build_command


@pytest.fixture(scope="session")
def trained(tmp_path_factory, train_command):
    """Recipe name -> the directory of a model that overfits its tiny corpus. Copy it before changing it."""
    from clinrel.commands.cli import main

    directories = {recipe: tmp_path_factory.mktemp(f"{recipe}-model") for recipe in CORPORA}
    for recipe, directory in directories.items():
        assert main(train_command(recipe, directory, "--max_steps=80", "--eval_steps=40")) == 0
    return directories
