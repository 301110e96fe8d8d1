base: trials-bigru-crf.yaml
relation_crf: no
