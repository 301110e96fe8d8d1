"""The two papers' models.

B windows, T tokens, W words, E entities, P pairs, L tag layers, K tags, R relation types, A attributes.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoModel, PreTrainedModel
from transformers.utils import ModelOutput

from .attention_crf import AttentionCRFHead
from .batches import IGNORE_INDEX
from .configuration import BertMultiHeadJointREConfig, ClinrelConfig, MPNetClinicalRelationConfig
from .devices import move_to_device
from .extraction_mixin import ExtractionMixin
from .features import Entities, Pairs, Words, find_link_pairs, find_relation_pairs, pad_groups
from .layers import AttributeHead, EntityEmbedding, Tagger, WordEncoder
from .pipeline import ClinicalRelationPipeline  # noqa: F401  (`save_pretrained` copies only imported modules)
from .pretrained import ClinrelPreTrainedModel
from .selection import MultiHeadSelection
from .windows import Window


@dataclass
class ClinrelOutput(ModelOutput):
    """The output of `forward`.

    Args:
        loss: The sum of all heads' losses, averaged over windows. Present if labels were passed.
        logits: The tagger's emissions [B, W, L, K]. Tag 0 is O; tags 2t + 1 and 2t + 2 are B and I of entity type t.
        relation_logits: The relation head's logits for the candidate pairs among the batch's entities, [B, P, R], or
            [B, P, 1 + R] with "no relation" first for `MPNetForClinicalRelation`. Present in evaluation mode.
        relation_pairs: The head and tail entity index of each candidate pair [B, P, 2], with -100 at padding.
        word_states: The output of the recurrent layer [B, W, state_size].
    """

    loss: Tensor | None = None
    logits: Tensor | None = None
    relation_logits: Tensor | None = None
    relation_pairs: Tensor | None = None
    word_states: Tensor | None = None


class ClinrelModel(ExtractionMixin, ClinrelPreTrainedModel):
    """An encoder, a recurrent CRF tagger, and relation and attribute heads that take a list of entities."""

    cell: ClassVar[type[nn.GRU] | type[nn.LSTM]]

    def __init__(self, config: ClinrelConfig, encoder: PreTrainedModel | None = None) -> None:
        super().__init__(config, has_pretrained_encoder=encoder is not None)
        self.schema = schema = config.get_schema()
        self.reader = WordEncoder(config, self.cell, config.encoder_config.hidden_size)
        self.tagger = Tagger(config, schema)
        self.entity_embedding = EntityEmbedding(config, schema)
        entity_size = self.entity_embedding.size
        self.linker = MultiHeadSelection(config, entity_size, 1) if schema.discontinuous else None
        self.attribute_head = AttributeHead(config, schema, entity_size) if schema.attributes else None
        self.relation_head = self._make_relation_head(entity_size)
        types, names = schema.entity_types, schema.relation_types
        self.type_pairs = np.array(  # [Arg1 type, Arg2 type, R]
            [[[[head, tail] in schema.relations[name] for name in names] for tail in types] for head in types], bool
        )
        self.finalize_modules(encoder)

    def _make_relation_head(self, entity_size: int) -> AttentionCRFHead | MultiHeadSelection:
        raise NotImplementedError

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor,
        word_tokens: Tensor,
        word_shapes: Tensor,
        sentence_ids: Tensor,
        entity_types: Tensor | None = None,
        entity_words: Tensor | None = None,
        fragment_types: Tensor | None = None,
        fragment_words: Tensor | None = None,
        labels: Tensor | None = None,
        relations: Tensor | None = None,
        attributes: Tensor | None = None,
        links: Tensor | None = None,
    ) -> ClinrelOutput:
        """Compute the logits, and the loss if there are labels, for a batch from `WindowCollator`.

        Args:
            input_ids: Token ids [B, T].
            attention_mask: 1 for a token and 0 for padding [B, T].
            word_tokens: Each word's range of tokens [B, W, 2].
            word_shapes: Each word's orthographic class [B, W].
            sentence_ids: Each word's sentence index, with -1 for padding [B, W].
            entity_types: Gold entity types, with -1 for padding [B, E].
            entity_words: The mask of each gold entity's words [B, E, W].
            fragment_types: As `entity_types`, for the fragments of a corpus with discontinuous entities.
            fragment_words: As `entity_words`, for those fragments.
            labels: Gold tags, with -100 for padding [B, W, L].
            relations: Gold relations [B, E, E, R].
            attributes: Gold attribute classes, with 0 for "not set" [B, E, A].
            links: Gold links between fragments.

        Returns:
            The loss, the logits and the word states.

        Example:
            >>> from clinrel import WindowCollator, load_corpus, load_model
            >>> model = load_model("my-model", device="cpu")
            >>> collator = WindowCollator(model.config, model.tokenizer)
            >>> output = model(**collator(collator.windows(load_corpus(["my-corpus"]))))
            >>> output.loss.ndim, output.logits.ndim
            (0, 4)
        """
        tokens = self.encode(input_ids, attention_mask)
        # Mixed precision is for the encoder only: recurrence and the CRFs accumulate rounding errors.
        with torch.autocast(tokens.device.type, enabled=False):
            states, emissions = self.tag_words(tokens, word_tokens, word_shapes, sentence_ids)
            if entity_types is None or entity_words is None:
                return ClinrelOutput(logits=emissions, word_states=states)
            sentence_range = torch.arange(int(sentence_ids.max()) + 1, device=sentence_ids.device)
            words = Words(states, word_shapes, sentence_ids, sentence_range)
            entities = Entities.from_masks(entity_types, entity_words, sentence_ids)
            vectors, pairs = self.entity_embedding(states, entities), self.find_relation_pairs(entities)
            has_pairs = self.config.objective != "entities" and len(pairs.window) > 0
            relation_logits = self.relation_head(words, entities, vectors, pairs) if has_pairs else None
            outputs = {"logits": emissions, "word_states": states}
            if not self.training:
                outputs |= self._pad_relation_logits(relation_logits, pairs, len(input_ids))
            if labels is None or relations is None:
                return ClinrelOutput(**outputs)

            loss = 0 * states.sum()  # a batch without targets still needs a gradient
            if relation_logits is not None:
                loss = loss + self.relation_head.compute_loss(relation_logits, pairs, pairs.select_values(relations))
            if self.attribute_head is not None and attributes is not None:
                loss = loss + self.attribute_head.compute_loss(self.attribute_head(vectors, entities), attributes)
            if self.config.objective != "relations":
                loss = loss + self.tagger.compute_loss(emissions, labels, words.mask)
                if self.linker and not (fragment_types is None or fragment_words is None or links is None):
                    fragments = Entities.from_masks(fragment_types, fragment_words, sentence_ids)
                    link_pairs = self.find_link_pairs(fragments)
                    link_logits = self.score_links(words, fragments, link_pairs)
                    loss = loss + self.linker.compute_loss(link_logits, link_pairs, link_pairs.select_values(links))
        return ClinrelOutput(loss=loss / len(input_ids), **outputs)

    def encode(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """Return the encoder's token states [B, T, H]."""
        return self.encoder(input_ids=input_ids, attention_mask=attention_mask)[0]

    # The next four methods are the stages that a backend runs. Each maps tensors to tensors.
    def tag_words(
        self, tokens: Tensor, word_tokens: Tensor, word_shapes: Tensor, sentence_ids: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the word states [B, W, state_size] and the tagger's emissions [B, W, L, K]."""
        states = self.reader(tokens, word_tokens, word_shapes, sentence_ids)
        return states, self.tagger(states)

    def score_relations(self, words: Words, entities: Entities, pairs: Pairs) -> Tensor:
        """Return the relation head's logits, one row per pair."""
        return self.relation_head(words, entities, self.entity_embedding(words.states, entities), pairs)

    def score_links(self, words: Words, entities: Entities, pairs: Pairs) -> Tensor:
        """Return the logits [P, 1] that a pair of fragments belongs to one entity."""
        assert self.linker is not None
        return self.linker(words, entities, self.entity_embedding(words.states, entities), pairs)

    def score_attributes(self, states: Tensor, entities: Entities) -> Tensor:
        """Return the attribute logits [B, E, A, classes]."""
        assert self.attribute_head is not None
        return self.attribute_head(self.entity_embedding(states, entities), entities)

    def has_candidates(self, window: Window) -> bool:
        """Return whether the entities of `window` can have a relation or an attribute."""
        return window.has_candidates(self.schema)

    def find_relation_pairs(self, entities: Entities) -> Pairs:
        """Return the candidate pairs of the relation head."""
        type_pairs = move_to_device(self.type_pairs, entities.types.device)
        return find_relation_pairs(entities, type_pairs, self.schema.sentence_reach)

    def find_link_pairs(self, fragments: Entities) -> Pairs:
        """Return the candidate pairs of the fragment linker."""
        return find_link_pairs(fragments, len(self.schema.entity_types))

    def _pad_relation_logits(self, logits: Tensor | None, pairs: Pairs, window_count: int) -> dict[str, Tensor]:
        """Return one row per window, which a `Trainer` can concatenate."""
        if logits is None:
            logits = torch.zeros(0, self.relation_head.logit_count, device=pairs.window.device)
        window, indices = pairs.window[: len(logits)], torch.stack([pairs.head, pairs.tail], 1)[: len(logits)]
        return {
            "relation_logits": pad_groups(logits, window, IGNORE_INDEX, window_count),
            "relation_pairs": pad_groups(indices, window, IGNORE_INDEX, window_count),
        }


class MPNetForClinicalRelation(ClinrelModel):
    """The COVID-19 trials paper's model: BiGRU, word and sentence attention, and a CRF over each Arg1's candidates.

    Build one with `from_encoder` or `from_pretrained`.

    Args:
        config: The labels, the layer sizes and the encoder's config.
        encoder: A pretrained encoder. By default a randomly initialised one is built from `config`.

    Example:
        >>> model = MPNetForClinicalRelation.from_pretrained("my-model")
        >>> [relation["type"] for relation in model.extract("Zinc for cough.")["relations"]]
        ['Symptom_Drug']
    """

    config: MPNetClinicalRelationConfig
    cell = nn.GRU

    def _make_relation_head(self, entity_size: int) -> AttentionCRFHead:
        return AttentionCRFHead(self.config, self.schema, entity_size)


class BertForMultiHeadJointRE(ClinrelModel):
    """The TCM paper's model: BiLSTM-CRF, label embedding and sigmoid multi-head selection.

    Build one with `from_encoder` or `from_pretrained`.

    Args:
        config: The labels, the layer sizes and the encoder's config.
        encoder: A pretrained encoder. By default a randomly initialised one is built from `config`.

    Example:
        >>> model = BertForMultiHeadJointRE.from_pretrained("my-tcm-model")
        >>> [finding["text"] for finding in model.extract("舌红，脉弦细。")["findings"]]
        ['舌红', '脉弦', '脉细']
    """

    config: BertMultiHeadJointREConfig
    cell = nn.LSTM

    def _make_relation_head(self, entity_size: int) -> MultiHeadSelection:
        return MultiHeadSelection(self.config, entity_size, len(self.schema.relations))


MODEL_CLASSES = (MPNetForClinicalRelation, BertForMultiHeadJointRE)

# The configs stay out of `AutoConfig`: a registered model type would override a checkpoint's own code.
for _model_class in MODEL_CLASSES:
    _model_class.register_for_auto_class()
    AutoModel.register(_model_class.config_class, _model_class, exist_ok=True)
