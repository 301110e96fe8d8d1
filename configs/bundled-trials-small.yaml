# Rebuilds the bundled `trials-small` model; docs/models.md has the commands.
base: trials-small
lora_rank: 32
learning_rate: 1e-3
per_device_train_batch_size: 16
num_train_epochs: 2
eval_steps: 0.25
entity_swap: 0.1
empty_documents: learn
license: apache-2.0
