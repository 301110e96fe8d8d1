# The same on the small encoder, for the dropout sweep and beside the small BERT row.
base: trials-mpnet-bigru-matt-crf.yaml
encoder: sentence-transformers/all-MiniLM-L6-v2
learning_rate: 2e-4
