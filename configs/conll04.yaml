# People, places and organisations in news. --train_data is `download` or the directory of its JSON files.
model: MPNetForClinicalRelation
encoder: sentence-transformers/all-mpnet-base-v2
corpus: conll04
language: en
learning_rate: 5e-5
per_device_train_batch_size: 8
num_train_epochs: 15
# Each text is one sentence, whatever its full stops suggest.
window_tokens: 256
entity_swap: 0.2
