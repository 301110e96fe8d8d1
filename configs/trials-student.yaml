# The small encoder, on thousands of texts that a full-size model has labelled. --eval_data must be real labels.
base: trials-small
learning_rate: 3e-4
per_device_train_batch_size: 32
num_train_epochs: 3
entity_swap: 0.1
# A text in which the teacher found nothing is an answer too.
empty_documents: learn
