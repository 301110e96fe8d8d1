# The TCM paper's model, on 4 layers. The rows of its tables train without our additions.
base: tcm-small
entity_swap: 0
denial_rate: 0
num_train_epochs: 3
min_steps: 0
eval_steps: 0.5
