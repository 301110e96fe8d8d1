base: cdee
encoder_layers: 4
learning_rate: 1e-4
num_train_epochs: 2
