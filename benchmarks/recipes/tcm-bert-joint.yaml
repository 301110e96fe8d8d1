base: tcm-bert-joint-labels.yaml
label_embedding: no
