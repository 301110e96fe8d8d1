# Rebuilds the bundled `tcm` model; docs/models.md has the commands.
base: tcm-small
lora_rank: 48
learning_rate: 1e-3
head_learning_rate: 2e-3
per_device_train_batch_size: 16
num_train_epochs: 3
warmup_steps: 0.05
eval_steps: 0.5
entity_swap: 0.1
empty_documents: learn
metric_for_best_model: finding_f1
attribute_threshold: 0.4
license: apache-2.0
