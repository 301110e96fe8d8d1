"""The `PreTrainedModel` base class: the encoder, the tokenizer, weight initialisation, saving and loading."""

import os
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import nn
from transformers import AutoModel, AutoTokenizer, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from .backend import TorchBackend
from .configuration import ClinrelConfig
from .documents import ClinrelError
from .publishing import PushToHub
from .schema import Schema

_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "revision", "subfolder", "token")
_HEADS = ["reader", "tagger", "entity_embedding", "linker", "attribute_head", "relation_head"]


def clamp_sequence_length(token_count: int, encoder_config: PreTrainedConfig) -> int:
    """Limit `token_count` to the encoder's number of positions. MPNet and RoBERTa count positions from 2."""
    position_count = getattr(encoder_config, "max_position_embeddings", -1) - 2
    return position_count if 0 < position_count < token_count else token_count


def load_tokenizer(name: str | os.PathLike[str], **options: Any) -> PreTrainedTokenizerBase:
    tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False, **options)
    # Without tokenizer files, transformers builds a tokenizer that has only special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise ClinrelError(f"{name} has no tokenizer.json; copy the whole directory")
    return tokenizer


class ClinrelPreTrainedModel(PushToHub, PreTrainedModel):
    config: ClinrelConfig
    backend: TorchBackend | None
    # The loss is a mean over windows, so `Trainer` must scale it for gradient accumulation.
    accepts_loss_kwargs = False
    # Attention and checkpointing apply to the encoder, which rejects what it does not support.
    _supports_sdpa = True
    supports_gradient_checkpointing = True
    # `dtype` applies to the encoder only.
    _keep_in_fp32_modules_strict: ClassVar[list[str]] = _HEADS
    # A `device_map` keeps each of these on one device.
    _no_split_modules: ClassVar[list[str]] = [
        *("MPNetModel", "WordEncoder", "Tagger", "EntityEmbedding"),
        *("AttributeHead", "AttentionCRFHead", "MultiHeadSelection"),
    ]

    def __init__(self, config: ClinrelConfig, has_pretrained_encoder: bool) -> None:
        if config.encoder_config is None:
            raise ClinrelError("`config` has no `encoder_config`; set it, or build the model with `from_encoder`")
        super().__init__(config)
        self.tokenizer: PreTrainedTokenizerBase | None = None
        # A pretrained encoder replaces this placeholder after `post_init`, which would initialise its weights again.
        self.encoder: Any = nn.Identity()
        if not has_pretrained_encoder:
            self._set_encoder(AutoModel.from_config(config.encoder_config, trust_remote_code=False))

    def finalize_modules(self, encoder: PreTrainedModel | None) -> None:
        """Initialise the new weights and attach the pretrained `encoder`. A subclass's constructor calls this last."""
        for name, module in self.named_children():
            if name in _HEADS:
                module.float()
        self.post_init()
        if encoder is not None:
            self._set_encoder(encoder)

    @classmethod
    def from_encoder(
        cls, encoder: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, schema: Schema, **settings: Any
    ) -> Self:
        """Build a model with new heads on a pretrained encoder.

        Args:
            encoder: The encoder, which is converted to float32 and becomes part of the model.
            tokenizer: The encoder's fast tokenizer.
            schema: The labels to learn.
            **settings: Fields of the model's config, such as `state_size`.

        Returns:
            The model, ready for training.

        Example:
            >>> from clinrel import MPNetForClinicalRelation, Schema, load_corpus, load_encoder
            >>> schema = Schema.from_corpus(load_corpus(["my-corpus"]))
            >>> model = MPNetForClinicalRelation.from_encoder(*load_encoder("my-encoder"), schema, state_size=64)
            >>> model.config.state_size
            64
        """
        config = cls.config_class(schema=asdict(schema), **{"keep_sentence_space": True, **settings})
        # Set afterwards: the constructor would clear the encoder's attention implementation, which disables its mask.
        config.encoder_config = encoder.config
        config.max_tokens = clamp_sequence_length(config.max_tokens, encoder.config)
        model = cls(config, encoder.float())
        model.tokenizer = tokenizer
        return model

    @classmethod
    def from_pretrained(cls, name_or_path: str | os.PathLike[str], *args: Any, **kwargs: Any) -> Any:
        """Load a checkpoint and its tokenizer. Weights are read from safetensors files only.

        Args:
            name_or_path: A checkpoint directory or a Hub repository id.
            *args: Passed to `PreTrainedModel.from_pretrained`.
            **kwargs: As for `PreTrainedModel.from_pretrained`. `dtype` applies to the encoder and defaults to float32;
                the heads are always float32.

        Returns:
            The model in evaluation mode, and the loading report too if `output_loading_info` is set.

        Raises:
            ClinrelError: If the checkpoint has a newer `format_version` or no tokenizer.
            OSError: If its files cannot be found.

        Example:
            >>> from clinrel import MPNetForClinicalRelation
            >>> MPNetForClinicalRelation.from_pretrained("my-model", dtype="bfloat16").encoder.dtype
            torch.bfloat16
        """
        hub_options = {name: kwargs[name] for name in _HUB_OPTIONS if name in kwargs}
        if kwargs.get("dtype") in (None, "auto"):
            kwargs["dtype"] = kwargs.pop("torch_dtype", None) or torch.float32
        loaded = super().from_pretrained(name_or_path, *args, **{**kwargs, "use_safetensors": True})
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        model.tokenizer = load_tokenizer(name_or_path, config=model.config.encoder_config, **hub_options)
        model.set_origin(name_or_path, hub_options)
        return loaded

    def save_pretrained(
        self, save_directory: str | os.PathLike[str], is_main_process: bool = True, **kwargs: Any
    ) -> None:
        """Save the config, the weights, the tokenizer and the model's code.

        Args:
            save_directory: The output directory.
            is_main_process: Whether this process writes, in distributed training.
            **kwargs: As for `PreTrainedModel.save_pretrained`.

        Raises:
            ClinrelError: If `push_to_hub` is set. Call the method `push_to_hub` instead.

        Example:
            >>> from clinrel import load_model
            >>> load_model("my-model").save_pretrained("my-copy")
        """
        if kwargs.get("push_to_hub"):  # transformers would make the repository public
            raise ClinrelError("save_pretrained does not push; save first, then call model.push_to_hub(REPO_ID)")
        super().save_pretrained(save_directory, is_main_process, **kwargs)
        if not is_main_process:
            return
        if self.tokenizer is not None:
            self.tokenizer.save_pretrained(save_directory)
        # safetensors creates its files with mode 0600, whatever the umask.
        if (config_path := Path(save_directory, "config.json")).is_file():
            for path in config_path.parent.glob("model*.safetensors"):
                shutil.copymode(config_path, path)

    def train(self, mode: bool = True) -> Self:
        """Set the mode as `torch.nn.Module.train` does. Training detaches an ONNX backend, whose weights are a copy."""
        if mode:
            self.backend = None
        return super().train(mode)

    def get_input_embeddings(self) -> nn.Module:
        return self.encoder.get_input_embeddings()

    def set_input_embeddings(self, value: nn.Module) -> None:
        self.encoder.set_input_embeddings(value)

    def resize_token_embeddings(
        self, new_num_tokens: int | None = None, pad_to_multiple_of: int | None = None, mean_resizing: bool = True
    ) -> nn.Embedding:
        """Resize the encoder's token embeddings, as `PreTrainedModel.resize_token_embeddings` does."""
        embeddings = self.encoder.resize_token_embeddings(new_num_tokens, pad_to_multiple_of, mean_resizing)
        self.config.encoder_config.vocab_size, self.backend = embeddings.num_embeddings, None
        return embeddings

    def _set_encoder(self, encoder: PreTrainedModel) -> None:
        if getattr(encoder, "pooler", None) is not None:
            encoder.pooler = None
        self.encoder = encoder

    def _init_weights(self, module: Any) -> None:
        # transformers guards `nn.init`, so these calls do not overwrite loaded weights.
        if isinstance(module, nn.Embedding):
            nn.init.normal_(module.weight, std=0.2)
        elif hasattr(module, "reset_parameters") and all(weight.numel() for weight in module.parameters()):
            module.reset_parameters()
