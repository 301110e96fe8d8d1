# --encoder is the output of static_vectors.py.
base: tcm-bert-classifier.yaml
encoder:
learning_rate: 1e-3
freeze_embeddings: no
num_train_epochs: 12
