"""LoRA adapters on every linear layer of an encoder. peft is slow to import, so each function imports it."""

from typing import Any

from torch import Tensor, nn

ADAPTER_FILE = "adapter.safetensors"


def add_adapter(encoder: nn.Module, rank: int) -> Any:
    """Add an adapter of `rank` and scale 1 to `encoder` in place, and return the `PeftModel` that controls it."""
    from peft import LoraConfig, get_peft_model

    linear_layers = [name for name, module in encoder.named_modules() if isinstance(module, nn.Linear)]
    return get_peft_model(encoder, LoraConfig(r=rank, lora_alpha=rank, target_modules=linear_layers))


def get_adapter_weights(adapted: Any) -> dict[str, Tensor]:
    """Return the adapter tensors of the `PeftModel` `adapted`, on the CPU."""
    from peft import get_peft_model_state_dict

    weights = get_peft_model_state_dict(adapted, save_embedding_layers=False)
    return {name: tensor.cpu() for name, tensor in weights.items()}


def merge_adapter(encoder: nn.Module, rank: int, weights: dict[str, Tensor]) -> None:
    """Add the update that the adapter `weights` of `rank` describe to the weights of `encoder`."""
    from peft import set_peft_model_state_dict

    adapted = add_adapter(encoder, rank)
    set_peft_model_state_dict(adapted, weights)
    adapted.merge_and_unload()
