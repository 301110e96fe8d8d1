# Six relations in COVID-19 trial text. For the paper's own encoder, add `--encoder microsoft/mpnet-base`.
model: MPNetForClinicalRelation
encoder: sentence-transformers/all-mpnet-base-v2
corpus: trials
language: en
learning_rate: 5e-5
head_learning_rate: 1e-3
per_device_train_batch_size: 8
num_train_epochs: 15
min_steps: 300
entity_swap: 0.2
