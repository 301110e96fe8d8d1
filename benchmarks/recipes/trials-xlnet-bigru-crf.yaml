base: trials-mpnet-bigru-matt-crf.yaml
encoder: xlnet/xlnet-base-cased
relation_attention: no
