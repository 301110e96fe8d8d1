base: ade
encoder: sentence-transformers/all-MiniLM-L6-v2
learning_rate: 2e-4
num_train_epochs: 14
