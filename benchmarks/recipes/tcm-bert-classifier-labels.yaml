# A pipeline's second stage: a BiGRU and a softmax, on an encoder of their own.
base: tcm-bert-joint-labels.yaml
model: MPNetForClinicalRelation
objective: relations
relation_attention: no
relation_crf: no
num_train_epochs: 2
