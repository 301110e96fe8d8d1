# English, for about 50 to 500 labelled documents with any labels. Add --unlabeled_data for self-training.
base: trials-small
init_from: trials-small
num_train_epochs: 8
