base: tcm
encoder_layers: 4
learning_rate: 1.5e-4
