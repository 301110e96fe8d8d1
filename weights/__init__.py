"""The bundled models: per model, a directory with its heads, its LoRA adapter and its card."""
