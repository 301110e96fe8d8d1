# A pipeline's first stage: the BiLSTM-CRF alone.
base: tcm-bert-joint.yaml
objective: entities
