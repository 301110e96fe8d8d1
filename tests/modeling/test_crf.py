from itertools import pairwise, product

import pytest
import torch

from clinrel.modeling.crf import DecodingCRF
from clinrel.modeling.tagging import is_allowed_transition

TAGS = 5
BIO = torch.tensor([[is_allowed_transition(previous, tag) for tag in range(TAGS)] for previous in range(TAGS)])


def make_random_case(seed, lengths=(4, 1, 3), scale=2.0):
    torch.manual_seed(seed)
    crf = DecodingCRF(TAGS).requires_grad_(False)
    for parameter in crf.parameters():
        parameter.normal_()
    mask = torch.arange(max(lengths)) < torch.tensor(lengths).unsqueeze(1)
    return crf, scale * torch.randn(len(lengths), max(lengths), TAGS), mask


def decode_batch(crf, emissions, mask, allowed=None):
    decoder, inputs = crf.create_decoder(allowed), (emissions.numpy(), mask.numpy())
    return torch.from_numpy(decoder.find_best_tags(*inputs)), torch.from_numpy(decoder.compute_marginals(*inputs))


@pytest.mark.parametrize("allowed", [None, BIO], ids=["free", "bio"])
@pytest.mark.parametrize("seed", range(4))
def test_decoding_agrees_with_brute_force(seed, allowed):
    crf, emissions, mask = make_random_case(seed)
    best, marginals = decode_batch(crf, emissions, mask, allowed)
    for row, length in enumerate(mask.sum(1).tolist()):
        paths = product(range(TAGS), repeat=length)
        paths = torch.tensor([p for p in paths if allowed is None or all(allowed[a, b] for a, b in pairwise((0, *p)))])
        # pytorch-crf scores each path.
        weights = crf(emissions[row, :length].expand(len(paths), -1, -1), paths, paths >= 0, "none").softmax(0)
        assert best[row, :length].tolist() == paths[weights.argmax()].tolist()
        expected = torch.einsum("p,pwk->wk", weights, torch.nn.functional.one_hot(paths, TAGS).float())
        torch.testing.assert_close(marginals[row, :length], expected, atol=1e-5, rtol=0)


def test_viterbi_agrees_with_pytorch_crf_on_long_sequences():
    crf, emissions, mask = make_random_case(0, lengths=(200, 7, 120))
    rows = zip(decode_batch(crf, emissions, mask)[0], mask, strict=True)
    assert [tags[is_real].tolist() for tags, is_real in rows] == crf.decode(emissions, mask)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_extreme_emissions_give_probabilities(dtype):
    crf, emissions, mask = make_random_case(1, lengths=(250, 90), scale=300.0)
    sums = decode_batch(crf.to(dtype), emissions, mask, BIO)[1][mask].sum(1)
    torch.testing.assert_close(sums, torch.ones_like(sums))
