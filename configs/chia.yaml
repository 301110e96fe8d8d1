# Eligibility criteria, with nested and discontinuous entities. --train_data is `download`, Chia's zip or a directory.
model: MPNetForClinicalRelation
encoder: sentence-transformers/all-mpnet-base-v2
corpus: chia
language: en
learning_rate: 5e-5
per_device_train_batch_size: 16
num_train_epochs: 6
entity_swap: 0.1
