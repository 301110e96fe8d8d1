# Continued masked-LM training of BERT on TCM text. Give the result to the tcm recipe as --encoder.
encoder: google-bert/bert-base-chinese
language: zh
learning_rate: 5e-5
per_device_train_batch_size: 32
num_train_epochs: 3
