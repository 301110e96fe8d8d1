# Rebuilds the bundled `trials` model; docs/models.md has the commands.
base: trials
encoder_layers: 10
lora_rank: 32
learning_rate: 7e-4
head_learning_rate: 1.5e-3
num_train_epochs: 1
warmup_steps: 0.05
eval_steps: 0.25
dropout: 0.1
entity_swap: 0.05
empty_documents: learn
license: apache-2.0
