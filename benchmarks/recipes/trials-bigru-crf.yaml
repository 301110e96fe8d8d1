base: trials-bigru-att-crf.yaml
relation_attention: no
