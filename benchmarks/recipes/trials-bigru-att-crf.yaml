# --encoder is the output of static_vectors.py.
base: trials-mpnet-bigru-matt-crf.yaml
encoder:
learning_rate: 1e-3
num_train_epochs: 8
