# Hospital findings of CHIP-CDEE in the TCM schema. --train_data is the directory of its JSON files.
model: BertForMultiHeadJointRE
encoder: google-bert/bert-base-chinese
corpus: cdee
language: zh
learning_rate: 5e-5
per_device_train_batch_size: 8
num_train_epochs: 4
roles:
  symptom: [症状]
  body: [部位]
  severity: [程度]
  absent: [Negated]
  uncertain: [Uncertain]
