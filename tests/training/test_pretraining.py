import json
import os
import random
import socket
import stat
import subprocess
import sys
from collections import Counter
from itertools import groupby
from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import ModelCard, constants
from safetensors.torch import load_file, save_file
from tiny_models import NOTES, TRIALS, write_jsonl

from clinrel.commands.cli import main
from clinrel.inference.loading import load_encoder
from clinrel.training.masked_lm import IGNORE_INDEX, MaskedLMTrainer, MaskedSequences, compute_summed_loss
from clinrel.training.packing import TextCorpus, create_temporary_directory
from clinrel.training.pretraining_arguments import PretrainingArguments

OPTIONS = [
    *("--max_steps=12", "--head_warmup_steps=3", "--sequence_tokens=32", "--per_device_train_batch_size=8"),
    *("--learning_rate=1e-2", "--bf16=false", "--disable_tqdm=true", "--save_steps=100", "--held_back_share=0.2"),
]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HOME", str(tmp_path / "home"))
    return tmp_path / "home" / "clinrel" / "pretraining"


def generate_texts(count, seed=0, english=False):
    rng = random.Random(seed)
    words = TRIALS[0]["text"].split() if english else ["头痛", "发热", "咳嗽", "瘰疬", "胸闷", "舌红"]
    return [(" " * english).join(rng.choices(words, k=20)) + "。" for _ in range(count)]


def write_texts(path, rows):
    return str(write_jsonl(path, [{"id": str(number), "text": text} for number, text in enumerate(rows)]))


@pytest.fixture
def command(encoders, tmp_path):
    data = write_texts(tmp_path / "notes.jsonl", generate_texts(30))

    def make_argv(output, *options):
        start = ["pretrain", "tcm-mlm-small", "--encoder", encoders["tcm"]]
        start += [] if "--train_data" in options else ["--train_data", data]
        return [str(word) for word in [*start, "--output_dir", tmp_path / output, *OPTIONS, *options]]

    return make_argv


@pytest.fixture
def pack(encoders, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoders["tcm"])
    tokenizer.add_tokens(["瘰", "疬"])

    def pack_and_decode(*sources, **options):
        args = PretrainingArguments.from_recipe("tcm-mlm", train_data=sources, output_dir="unused", **options)
        with create_temporary_directory() as directory:
            packed = TextCorpus(args, directory).pack_sequences(tokenizer, 30)
            return [
                "".join(token.strip() for row in part for token in tokenizer.convert_ids_to_tokens(row["input_ids"]))
                for part in (packed.train, packed.validation)
            ]

    return pack_and_decode


def read_results(directory):
    return json.loads((directory / "results.json").read_text("utf-8"))


def assert_same_weights(a, b, tolerance=0.0):
    torch.testing.assert_close(*(load_file(path / "model.safetensors") for path in (a, b)), atol=tolerance, rtol=0)


def test_the_output_is_an_ordinary_encoder(command, tmp_path, train_command, cache, monkeypatch, capsys):
    attempts = []
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **options: attempts.append(address) or [])
    monkeypatch.setattr(socket.socket, "connect", lambda self, address: attempts.append(address))
    assert main(command("out")) == 0
    out, results = tmp_path / "out", read_results(tmp_path / "out")
    assert not attempts and not any(cache.iterdir())
    assert results["perplexity"]["after"] < results["perplexity"]["before"] / 2
    assert results["vocabulary"]["added"] == 2 and results["vocabulary"]["unknown_after"] == 0
    assert (results["base_model"], results["head_warmup_steps"], results["counts"]["characters"]) == (None, 3, 30 * 41)
    assert f"{results['perplexity']['after']:.2f} after" in capsys.readouterr().out
    assert f"{results['perplexity']['after']:.2f}" in ModelCard.load(out / "README.md").text
    names = {"config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json", "README.md", "results.json"}
    assert {path.name for path in out.iterdir()} == names
    for path in out.iterdir():
        assert tmp_path.parent.name.encode() not in path.read_bytes() and "头痛".encode() not in path.read_bytes()
    assert (
        transformers.pipeline("fill-mask", str(out), device="cpu")("瘰[MASK]")[0]["token_str"]
        in "瘰疬头痛发热咳嗽胸闷舌红"
    )
    assert main(train_command("tcm", tmp_path / "model", "--encoder", out, "--max_steps=1")) == 0

    # The head is trained now, and the same masks give the same perplexity.
    assert main(command("again", "--encoder", out, "--max_steps=1")) == 0
    again = read_results(tmp_path / "again")
    assert (again["head_warmup_steps"], again["perplexity"]["before"]) == (0, results["perplexity"]["after"])


def test_mpnet_learns_english_in_mixed_precision(command, tmp_path, encoders):
    precisions = []

    def record_dtype(module, inputs, output):
        if isinstance(module, transformers.models.mpnet.modeling_mpnet.MPNetLMHead):
            precisions.append(output.dtype)

    data = write_texts(tmp_path / "trials.jsonl", generate_texts(30, english=True))
    options = ["--bf16=true", "--use_cpu=true"]
    with torch.nn.modules.module.register_module_forward_hook(record_dtype):
        assert main(command("out", "--train_data", data, "--encoder", encoders["trials"], *options)) == 0
    # Warm-up, "before", training, "after".
    assert [precision for precision, _ in groupby(precisions)] == [torch.bfloat16, torch.float32] * 2
    perplexity = read_results(tmp_path / "out")["perplexity"]
    assert perplexity["after"] < perplexity["before"] / 2


def test_the_warmup_trains_only_the_head_before_the_initial_perplexity(command, tmp_path, encoders):
    for name, steps in [("cold", 0), ("warm", 10)]:
        options = [f"--head_warmup_steps={steps}", "--head_learning_rate=3e-2", "--learning_rate=0", "--max_steps=1"]
        assert main(command(name, *options)) == 0
    cold, warm = (load_file(tmp_path / name / "model.safetensors") for name in ("cold", "warm"))
    assert {name for name in cold if not torch.equal(cold[name], warm[name])} == {n for n in cold if n[:4] == "cls."}
    cold, warm = (read_results(tmp_path / name)["perplexity"] for name in ("cold", "warm"))
    assert warm["after"] == warm["before"] < cold["before"] * 0.8


@pytest.mark.parametrize("last_step", [3, 5])  # an epoch has 3 steps
def test_resume_is_exact(command, tmp_path, encoders, monkeypatch, capsys, last_step):
    # Like the original BERT checkpoints, which use legacy weight names.
    encoder, tokenizer = load_encoder(str(encoders["tcm"]))
    encoder.config.save_pretrained(tmp_path / "old")
    tokenizer.save_pretrained(tmp_path / "old")
    weights = {name.replace("Norm.weight", "Norm.gamma"): weight for name, weight in encoder.state_dict().items()}
    save_file(weights, tmp_path / "old" / "model.safetensors")
    options = ["--encoder", tmp_path / "old", "--gradient_accumulation_steps=2", "--max_steps=8", "--save_steps=1"]
    assert main(command("reference", *options)) == 0

    def interrupt_step(self, *args):
        if self.state.global_step == last_step:
            raise KeyboardInterrupt
        return step(self, *args)

    step = MaskedLMTrainer.training_step
    with monkeypatch.context() as patch:
        patch.setattr(MaskedLMTrainer, "training_step", interrupt_step)
        assert main(command("resumed", *options)) == 130
    assert (tmp_path / "resumed" / f"checkpoint-{last_step}").is_dir()
    write_texts(tmp_path / "notes.jsonl", generate_texts(30, seed=1))
    assert main(command("resumed", *options)) == 1 and "the training text" in capsys.readouterr().err
    write_texts(tmp_path / "notes.jsonl", generate_texts(30))
    assert main(command("resumed", *options)) == 0
    assert_same_weights(tmp_path / "reference", tmp_path / "resumed")
    assert read_results(tmp_path / "reference")["perplexity"] == read_results(tmp_path / "resumed")["perplexity"]


@pytest.mark.skipif(sys.platform != "linux", reason="gloo needs set-up elsewhere")
def test_processes_and_accumulation_equal_one_large_batch(command, tmp_path, encoders):
    encoder, tokenizer = load_encoder(str(encoders["tcm"]))
    encoder.config.hidden_dropout_prob = encoder.config.attention_probs_dropout_prob = 0.0
    encoder.save_pretrained(tmp_path / "no-dropout")
    tokenizer.save_pretrained(tmp_path / "no-dropout")
    # Plain gradient descent shows a wrong scale, which Adam would hide.
    options = [
        "--encoder",
        tmp_path / "no-dropout",
        "--optim=sgd",
        "--max_grad_norm=0",
        "--max_steps=4",
        "--use_cpu=true",
    ]
    assert main(command("one", *options)) == 0
    split = command("two", *options, "--per_device_train_batch_size=2", "--gradient_accumulation_steps=2")[1:]
    script = Path(__file__).parents[2] / "pretrain_mlm.py"
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *rendezvous, script, *split],
        env=os.environ | {"HF_HOME": str(tmp_path / "home"), "GLOO_SOCKET_IFNAME": "lo"},
        check=True,
        timeout=180,
    )
    assert read_results(tmp_path / "two")["settings"]["processes"] == 2
    assert_same_weights(tmp_path / "one", tmp_path / "two", 1e-6)


def test_masks_and_loss(encoders):
    model, tokenizer = load_encoder(str(encoders["tcm"]), auto_class=transformers.AutoModelForMaskedLM)
    rows = [{"input_ids": tokenizer.encode(text, add_special_tokens=False)} for text in ["头痛" * 50 + "瘰[SEP]", "痛"]]
    examples = MaskedSequences(rows, tokenizer, 0.15, seed=0)
    epochs = examples.collate([examples[epoch, 0] for epoch in range(200)])
    selected = epochs["labels"] != IGNORE_INDEX
    assert selected.sum(1).unique().tolist() == [15] and len(selected.unique(dim=0)) == 200
    assert selected.any(0).tolist() == [False, *[True] * 100, False, False, False]
    assert (epochs["input_ids"][selected] == tokenizer.mask_token_id).float().mean() == pytest.approx(0.8, abs=0.03)
    assert (epochs["input_ids"] == epochs["labels"])[selected].float().mean() == pytest.approx(0.1, abs=0.03)

    batch, shapes = examples.collate([examples[0, 0], examples[0, 1]]), []
    model.get_output_embeddings().register_forward_hook(lambda module, inputs, logits: shapes.append(logits.shape[:2]))
    torch.testing.assert_close(compute_summed_loss(model, model.base_model, batch) / 16, model(**batch).loss)
    assert shapes == [(1, 16), (2, 104)]


def test_a_repeated_source_leaks_no_validation_passage(pack, tmp_path):
    notes, books = generate_texts(40), generate_texts(40, seed=1)
    source = write_texts(tmp_path / "notes.jsonl", notes)
    train, validation = pack(source, write_texts(tmp_path / "books.jsonl", books), source, source, held_back_share=0.25)
    assert Counter((note in validation, train.count(note)) for note in notes).keys() == {(True, 0), (False, 3)}
    assert Counter((book in validation, train.count(book)) for book in books).keys() == {(True, 0), (False, 1)}
    assert len(validation.split("[SEP]")) == 20


def test_copied_sentences_are_not_scored(pack, tmp_path):
    old, new = generate_texts(2), generate_texts(2, seed=1)
    dev = write_texts(tmp_path / "dev.jsonl", [old[0] + new[0], new[1]])
    train, validation = pack(write_texts(tmp_path / "train.jsonl", [*old, new[1]]), eval_data=[dev])
    assert (train, validation) == ("[SEP]".join(old), "[SEP]".join(new))


def test_a_single_document_is_split_independently_of_line_wrapping(pack, tmp_path):
    book = "".join(generate_texts(100))
    (tmp_path / "plain.txt").write_text(book, "utf-8")
    wrapped = " \r\n".join(book[start : start + 39] for start in range(0, len(book), 39))
    (tmp_path / "wrapped.txt").write_bytes(wrapped.encode("utf-8-sig"))
    train, validation = pack(str(tmp_path / "plain.txt"))
    assert validation and validation in book and train == book.replace(validation, "")
    assert pack(str(tmp_path / "wrapped.txt")) == [train, validation]


def test_the_temporary_directory_is_private_and_stale_ones_are_removed(cache):
    (cache / "killed").mkdir(parents=True)
    with create_temporary_directory() as first, create_temporary_directory() as second:
        assert set(filter(Path.is_dir, cache.iterdir())) == {first, second}
        assert os.name == "nt" or stat.S_IMODE(cache.parent.stat().st_mode) == 0o700
    assert not any(cache.iterdir())


@pytest.mark.parametrize(
    ("content", "option", "message"),
    [
        (b"", "--push_to_hub", "clinrel push"),
        (b"", "--mask_rate=15", "between 0 and 1"),
        (b" \n", "--seed=1", "contains no text"),
        (NOTES[0]["text"].encode(), "--seed=1", "too little"),
        (NOTES[0]["text"].encode("gb18030"), "--seed=1", "--encoding"),
    ],
)
def test_invalid_input_errors_name_a_remedy(command, tmp_path, capsys, content, option, message):
    (tmp_path / "note.txt").write_bytes(content)
    assert main(command("out", "--train_data", tmp_path / "note.txt", option)) == 1
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()
