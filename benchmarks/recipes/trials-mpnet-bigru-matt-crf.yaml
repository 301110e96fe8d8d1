# The trials paper's model. All rows of its table take given entities, and train without our additions.
base: trials
objective: relations
entity_swap: 0
num_train_epochs: 4
eval_steps: 0.25
