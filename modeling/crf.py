"""A pytorch-crf layer with constrained decoding and marginals. N sequences, W steps, K tags."""

from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

try:
    from torchcrf import CRF
except ImportError as error:
    # transformers would advise `pip install torchcrf`, which is another package.
    raise ImportError("clinrel models need pytorch-crf: pip install pytorch-crf") from error

# Finite, so that no sum of forbidden scores is NaN.
FORBIDDEN = -1e4


class CRFDecoder:
    """Viterbi decoding and marginals in float32, on the host.

    A step is a few hundred operations per sequence, which NumPy finishes sooner than torch dispatches a kernel.
    Arrays are transposed to [W, K, N], so that every reduction over tags is vectorised across sequences.
    """

    def __init__(self, start: np.ndarray, transitions: np.ndarray, end: np.ndarray) -> None:
        self.start, self.transitions, self.end = start[:, None], transitions, end[:, None]

    def find_best_tags(self, emissions: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Return the best tags [N, W] for `emissions` [N, W, K], with 0 at padding."""
        best, transitions = emissions.transpose(1, 2, 0).astype(np.float32, order="C"), self.transitions[:, :, None]
        best[0] += self.start
        for index in range(1, len(best)):
            best[index] += np.maximum.reduce(best[index - 1][:, None] + transitions)
        # Column K holds the end scores: a sequence's last step is followed by that pseudo-tag.
        to_next, end_tag = np.concatenate([self.transitions, self.end], 1), len(self.end)
        path = [np.full(len(mask), end_tag)]
        for scores, is_real in zip(best[::-1], mask.T[::-1], strict=True):
            path.append(np.where(is_real, (scores + to_next.take(path[-1], 1)).argmax(0), end_tag))
        return np.array(path[:0:-1]).T * mask

    def compute_marginals(self, emissions: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Return the probability of each tag at each step [N, W, K]."""
        # Rescaled probabilities make a step one matrix product. The lower bound keeps a column from reaching zero.
        steps = np.maximum(compute_softmax(emissions.transpose(1, 2, 0).astype(np.float32, order="C"), 1), 1e-20)
        # The backward pass is the forward pass over each reversed sequence, so one loop runs both: [W, 2, K, N].
        positions = np.arange(len(steps))[:, None]
        reversed_positions = np.where(mask.T, mask.sum(1) - 1 - positions, positions)[:, None]
        both_steps = np.stack([steps, np.take_along_axis(steps, reversed_positions, 0)], 1)
        weights, messages = np.exp([self.transitions.T, self.transitions]), np.empty_like(both_steps)
        messages[0] = message = np.exp([self.start, self.end])
        for step, output in zip(both_steps, messages[1:], strict=False):
            message = weights @ (message * step)
            message = np.divide(message, np.add.reduce(message, 1, keepdims=True), out=output)
        backward = np.take_along_axis(messages[:, 1], reversed_positions, 0)
        return _normalize_weights(messages[:, 0] * steps * backward, 1).transpose(2, 0, 1)


class DecodingCRF(CRF):
    """Scores are always float32. `allowed` [K, K] says which tag may follow which; sequences start after tag 0."""

    def __init__(self, num_tags: int) -> None:
        super().__init__(num_tags, batch_first=True)

    def compute_loss(self, emissions: Tensor, tags: Tensor, mask: Tensor, allowed: Tensor | None = None) -> Tensor:
        """Return pytorch-crf's negative log-likelihood, normalised over the paths that decoding considers."""
        names = ("start_transitions", "transitions", "end_transitions")
        scores = dict(zip(names, self._get_scores(allowed), strict=True))
        # pytorch-crf creates an index at every step. On the host, each would be a blocking copy to the device.
        with emissions.device:
            return -torch.func.functional_call(self, scores, (emissions.float(), tags, mask))

    def create_decoder(self, allowed: Tensor | None = None) -> CRFDecoder:
        """Copy the current transition scores to the host."""
        context = nullcontext()
        if self.transitions.is_meta:  # offloaded by a `device_map`
            try:  # outside a `try`, transformers would require accelerate of every user
                from accelerate.utils import align_module_device
            except ImportError as error:
                raise ImportError("offloaded weights need accelerate: pip install accelerate") from error
            context = align_module_device(self)
        with context:
            return CRFDecoder(*(scores.detach().cpu().numpy() for scores in self._get_scores(allowed)))

    def _get_scores(self, allowed: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        start, transitions = self.start_transitions.float(), self.transitions.float()
        if allowed is not None:
            forbidden = ~allowed.to(start.device)
            start, transitions = (
                start.masked_fill(forbidden[0], FORBIDDEN),
                transitions.masked_fill(forbidden, FORBIDDEN),
            )
        return start, transitions, self.end_transitions.float()


def compute_softmax(scores: np.ndarray, axis: int) -> np.ndarray:
    return _normalize_weights(np.exp(scores - scores.max(axis, keepdims=True)), axis)


def _normalize_weights(weights: np.ndarray, axis: int) -> np.ndarray:
    return weights / np.add.reduce(weights, axis, keepdims=True)
