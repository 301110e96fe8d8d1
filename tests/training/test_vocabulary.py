import logging

import pytest
import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

from clinrel.inference.loading import load_encoder
from clinrel.training.passages import split_passages, unwrap_lines
from clinrel.training.vocabulary import extend_vocabulary

TEXTS = [f"瘰疬，“头痛”。CT mmHg Hb {number}" for number in range(3)]


def load_cased_bert(encoders, auto_class=transformers.AutoModel):
    """Like bert-base-chinese, it does not lowercase, and has no tokens for capital letters."""
    encoder, tokenizer = load_encoder(str(encoders["tcm"]), auto_class=auto_class)
    return encoder, transformers.BertTokenizer(vocab=tokenizer.get_vocab(), do_lower_case=False)


def create_small_model(kind, tokenizer):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1}
    return transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(kind, vocab_size=len(tokenizer), **sizes)
    )


@pytest.mark.parametrize("auto_class", [transformers.AutoModel, transformers.AutoModelForMaskedLM])
def test_new_characters_survive_saving(encoders, tmp_path, auto_class, caplog):
    encoder, tokenizer = load_cased_bert(encoders, auto_class)
    old, known_ids = encoder.get_input_embeddings().weight.clone(), tokenizer("heparin remdesivir 头痛").input_ids
    with caplog.at_level(logging.INFO, "clinrel"):
        report = extend_vocabulary(encoder, tokenizer, lambda: TEXTS)
    assert report == (10, pytest.approx(100 * 7 / 12), 0)
    assert "10 tokens" in caplog.text and "瘰" not in caplog.text

    encoder.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    encoder, tokenizer = load_encoder(str(tmp_path), auto_class=auto_class)
    assert tokenizer.tokenize("瘰CT mmHg Hb") == ["瘰", "C", "##T", "m", "##m", "##H", "##g", "H", "##b"]
    assert tokenizer("Hb 疬", return_offsets_mapping=True).offset_mapping[1:-1] == [(0, 1), (1, 2), (3, 4)]
    assert tokenizer("heparin remdesivir 头痛").input_ids == known_ids
    weights, ids = encoder.get_input_embeddings().weight, tokenizer.get_vocab()
    assert encoder.config.vocab_size == len(tokenizer) == len(weights) == len(old) + 10
    assert torch.equal(weights[: len(old)], old)
    assert torch.equal(weights[[ids["C"], ids["##T"]]], old[[ids["c"], ids["##t"]]])
    chinese = old[[index for token, index in ids.items() if "一" <= token <= "鿿" and index < len(old)]]
    assert weights[ids["瘰"]].dist(weights[ids["疬"]]) > 0
    assert weights[ids["瘰"]].dist(chinese.mean(0)) < (chinese - chinese.mean(0)).norm(dim=1).min()
    assert encoder(**tokenizer(TEXTS[0], return_tensors="pt"))[0].isfinite().all()


def test_extension_is_independent_of_seed_and_order(encoders):
    results = []
    for seed, texts in enumerate([TEXTS, TEXTS[::-1]]):
        encoder, tokenizer = load_cased_bert(encoders)
        state = torch.manual_seed(seed).get_state()
        extend_vocabulary(encoder, tokenizer, texts.copy)
        assert torch.equal(torch.get_rng_state(), state)
        results.append((tokenizer.get_vocab(), encoder.get_input_embeddings().weight.tolist()))
    assert results[0] == results[1]


def test_rare_characters_and_copies_do_not_qualify(encoders):
    encoder, tokenizer = load_cased_bert(encoders)
    texts = ["赟头痛\n" * 400, "赟头痛\n" * 400, "\ufeff" + "赟头痛\r\n" * 400, "赟发热\ud800"]
    report = extend_vocabulary(encoder, tokenizer, lambda: texts)
    assert report.added == 0 and report.unknown_before == report.unknown_after > 30
    assert extend_vocabulary(encoder, tokenizer, lambda: [*texts, "赟咳嗽"]).added == 1


def test_tokens_that_the_user_added_keep_their_ids(encoders, tmp_path):
    encoder, tokenizer = load_encoder(str(encoders["trials"]))
    tokenizer.add_tokens(["<drug>"])
    encoder.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    size = len(tokenizer)
    extend_vocabulary(encoder, tokenizer, lambda: [f"Β{number}" for number in range(3)])
    tokenizer.save_pretrained(tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert tokenizer("<drug> ββ").input_ids[1:-1] == [size - 1, size, size + 1]


def test_a_sentencepiece_tokenizer_is_extended():
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "▁", *"abc"]
    tokenizer = transformers.XLMRobertaTokenizer(vocab=[(piece, -1.0) for piece in pieces])
    encoder = create_small_model("xlm-roberta", tokenizer)
    report = extend_vocabulary(encoder, tokenizer, lambda: ["a瘰", "b瘰", "c 瘰"])
    assert (report.added, report.unknown_after, encoder.config.vocab_size) == (1, 0, len(pieces) + 1)


def test_a_byte_level_tokenizer_is_unchanged():
    tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *ByteLevel.alphabet()]
    tokenizer = transformers.RobertaTokenizer(vocab={token: index for index, token in enumerate(tokens)}, merges=[])
    texts = [f"{text} <unk>" for text in TEXTS]
    assert extend_vocabulary(create_small_model("roberta", tokenizer), tokenizer, lambda: texts) == (0, 0, 0)
    assert len(tokenizer) == len(tokens)


@pytest.mark.parametrize(("unit", "ending"), [("头身强痛。", "。"), ("No fever. ", "."), ("zinc ", " "), ("痛", "痛")])
def test_passages_are_bounded_and_lossless(unit, ending):
    passages = list(split_passages(unit * 1001))
    assert "".join(passages) == unit * 1001
    assert all(250 <= len(passage) <= 501 and passage.endswith(ending) for passage in passages[:-1])


def test_only_line_wraps_inside_chinese_are_removed():
    assert (
        unwrap_lines("菖 \r\n蒲。\n日进\n\n又 viral\npneumonia 두통\n발열")
        == "菖蒲。日进\n\n又 viral\npneumonia 두통\n발열"
    )
