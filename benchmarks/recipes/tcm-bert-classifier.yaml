base: tcm-bert-classifier-labels.yaml
label_embedding: no
