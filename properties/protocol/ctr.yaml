# 8:1:1 of the labelled rows at random. A model predicts each row's label.
eval_args:
  split: {RS: [0.8, 0.1, 0.1]}
  order: RO
  group_by: none
  mode: labeled
metrics: [AUC, GAUC, LogLoss]
valid_metric: AUC
train_neg_sample_args: ~
repeats: keep
rm_dup_inter: ~
