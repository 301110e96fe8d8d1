# Symptoms, body areas and degrees in TCM notes, put together again as findings.
model: BertForMultiHeadJointRE
encoder: google-bert/bert-base-chinese
corpus: tcm
language: zh
learning_rate: 5e-5
head_learning_rate: 1e-3
per_device_train_batch_size: 8
num_train_epochs: 12
min_steps: 300
# Without it, more denied symptoms are reported as present.
entity_swap: 0.25
swap_by_relations: true
roles:
  symptom: [症状]
  body: [部位]
  severity: [程度]
  absent: [Negated]
  uncertain: [Status=uncertain]
  historical: [Status=historical]
  hypothetical: [Status=hypothetical]
  family: [Status=family]
  improved: [Change=improved]
  worsened: [Change=worsened]
  unchanged: [Change=unchanged]
  resolved: [Change=resolved]
# To report a denied symptom as present is the worse error.
attribute_threshold: 0.2
# Notes seldom deny a symptom, so training rewrites some plain lists of symptoms by these patterns.
denial_rate: 0.2
denials: [
  "无{}", "无{}", "无{}", "无明显{}", "亦无{}", "并无{}", "均无{}", "已无{}", "现无{}", "从无{}", "否认{}", "否认有{}",
  "未见{}", "未见明显{}", "未诉{}", "未闻及{}", "未触及{}", "未出现{}", "未再{}", "未再出现{}", "未发现{}", "未曾{}", "未觉{}",
  "未{}", "不伴{}", "不伴有{}", "不觉{}", "不感{}", "不再{}", "不{}", "没有{}", "没有出现{}", "无{}等症", "无{}之苦",
  "{}消失", "{}已消失", "{}完全消失", "{}均消失", "{}已止", "{}停止", "{}已除", "{}悉除", "{}已消", "{}全消", "{}已退",
  "{}消退", "{}已愈", "{}已平", "{}已解", "{}已无", "{}未作", "{}未再发作", "{}未发", "{}未再出现", "{}未再有",
  "{}均已消", "{}退尽", "{}已去", "{}已收", "{}痊愈", "{}亦除", "{}已不作", "{}已完全缓解", "已不{}", "亦不{}", "不曾{}",
  "从未{}", "未感{}", "未扪及{}", "未引出{}", "未伴{}", "不见{}", "毫无{}", "全无{}", "尚无{}", "没{}", "{}(-)", "{}（－）", "{}阴性",
]
non_denials: [
  "无明显诱因出现{}", "无诱因{}", "无故{}", "不明原因{}", "不时{}", "不久即{}", "不慎受凉后{}", "未几{}", "无论昼夜均{}",
  "治疗无效仍{}", "不仅{}", "非常{}", "仍有{}", "伴有{}", "但{}", "唯{}", "又见{}", "时有{}", "{}不止", "{}不已", "{}不休",
  "{}不退", "{}不减", "{}不除", "{}不消", "{}未止", "{}未除", "{}未退", "{}未消", "{}未愈", "{}未减", "{}未见好转",
  "{}未见消失", "{}无缓解", "{}无明显改善", "{}不能缓解", "{}久治不愈", "{}不堪", "{}无定时", "{}依旧", "{}复作", "{}(+)",
]
