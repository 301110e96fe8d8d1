# MiniLM is a small BERT. For the paper's, add --encoder google-bert/bert-base-uncased --learning_rate 5e-5.
base: trials-minilm-bigru-matt-crf.yaml
relation_attention: no
