"""The configs of both models."""

from dataclasses import field
from typing import Any, ClassVar

from transformers import AutoConfig, PreTrainedConfig

from .documents import ClinrelError
from .schema import Schema

FORMAT_VERSION = 1
TASK = "clinical-relation-extraction"


class ClinrelConfig(PreTrainedConfig):
    """The settings that both models share.

    Args:
        format_version: The version of the checkpoint format.
        encoder_config: The encoder's config, or its dict.
        schema: The labels, as the dict of a `Schema`.
        roles: The labels that make findings, as the dict of a `Roles`.
        window_tokens: Sentences are packed into a window up to this many tokens.
        max_tokens: A longer sentence is encoded whole up to this many tokens, and in sliding windows beyond it.
        keep_sentence_space: Whether a byte-level BPE tokenizer sees the space before a sentence. `from_encoder` sets
            it; checkpoints without it were trained without that space.
        state_size: The size of a word state, over both directions of the recurrent layer.
        pair_size: The hidden size of the relation head.
        dropout: The dropout probability of the recurrent layer and the heads.
        objective: "joint", or "entities" or "relations" to train one task alone. The last needs given entities.
        label_embedding: Whether the heads embed entity types.
        threshold: The minimum score of a relation extracted from raw text. Training tunes it.
        given_entities_threshold: The minimum score of a relation between given entities. Training tunes it.
        entity_threshold: The minimum score of a predicted entity, unless `threshold` is lower. Training tunes it.
        attribute_threshold: An attribute is set above this probability.
        dev_relation_f1: The relation F1 on the dev data in percent, or None before training.

    Raises:
        ClinrelError: If `format_version` is newer than this code.
    """

    sub_configs: ClassVar[dict[str, Any]] = {"encoder_config": AutoConfig}
    # By default, `Trainer.predict` returns the tagger's logits alone.
    keys_to_ignore_at_inference: ClassVar[list[str]] = ["relation_logits", "relation_pairs", "word_states"]

    format_version: int = FORMAT_VERSION
    encoder_config: Any = None
    schema: dict[str, Any] = field(default_factory=dict)
    roles: dict[str, list[str]] = field(default_factory=dict)
    window_tokens: int = 64
    max_tokens: int = 256
    keep_sentence_space: bool = False
    state_size: int = 256
    pair_size: int = 128
    dropout: float = 0.2
    objective: str = "joint"
    label_embedding: bool = True
    threshold: float = 0.5
    given_entities_threshold: float = 0.5
    entity_threshold: float = 0.0
    attribute_threshold: float = 0.5
    dev_relation_f1: float | None = None

    def __post_init__(self, **kwargs: Any) -> None:
        if self.format_version > FORMAT_VERSION:
            raise ClinrelError(
                f"the model has format {self.format_version}, and this clinrel reads up to {FORMAT_VERSION}; "
                "upgrade clinrel"
            )
        if isinstance(self.encoder_config, dict):
            self.encoder_config = AutoConfig.for_model(**self.encoder_config)
        pipeline = {"impl": "pipeline.ClinicalRelationPipeline", "pt": ["AutoModel"], "type": "text"}
        super().__post_init__(**{**kwargs, "custom_pipelines": {TASK: pipeline}})

    def get_schema(self) -> Schema:
        """Return `schema` as a `Schema`."""
        return Schema(**self.schema)

    def to_diff_dict(self) -> dict[str, Any]:
        """Return the contents of config.json, without the encoder's local path."""
        settings = super().to_diff_dict()
        if self.encoder_config is not None:
            settings["encoder_config"] = {**self.encoder_config.to_diff_dict(), "_name_or_path": ""}
        return settings


class MPNetClinicalRelationConfig(ClinrelConfig):
    """The config of `MPNetForClinicalRelation`. It also takes the arguments of `ClinrelConfig`.

    Args:
        relation_attention: Whether the relation head has word-level and sentence-level attention.
        relation_crf: Whether the relation head ends in a CRF. Otherwise it ends in a softmax.

    Example:
        >>> MPNetClinicalRelationConfig.from_pretrained("my-model").get_schema().entity_types[:2]
        ['Disease', 'Drug']
    """

    model_type = "clinrel-mpnet-relation"

    relation_attention: bool = True
    relation_crf: bool = True


class BertMultiHeadJointREConfig(ClinrelConfig):
    """The config of `BertForMultiHeadJointRE`.

    Args:
        **kwargs: The arguments of `ClinrelConfig`.

    Example:
        >>> BertMultiHeadJointREConfig.from_pretrained("my-tcm-model").roles["symptom"]
        ['症状']
    """

    model_type = "clinrel-bert-multi-head"


MPNetClinicalRelationConfig.register_for_auto_class()
BertMultiHeadJointREConfig.register_for_auto_class()
