# For a CPU: a fixed number of steps, however large the corpus.
base: tcm-mlm
encoder_layers: 4
learning_rate: 2e-4
per_device_train_batch_size: 8
head_warmup_steps: 100
max_steps: 400
max_held_back: 100
