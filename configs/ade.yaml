# Drugs and their adverse effects, fold 0. --train_data is `download` or the directory of its JSON files.
model: MPNetForClinicalRelation
encoder: sentence-transformers/all-mpnet-base-v2
corpus: ade
language: en
learning_rate: 5e-5
per_device_train_batch_size: 16
num_train_epochs: 8
entity_swap: 0.2
