# What RecBole's models need to rank well, on top of their own defaults.

# Models that learn from labelled rows get the same four negatives per positive as ours.
pointwise: &pointwise
  train_neg_sample_args: {distribution: uniform, sample_num: 4}

# For these a row is a whole user, so RecBole's 2,048 would leave one or two steps in an epoch.
by_user: &by_user
  train_batch_size: 128
  train_neg_sample_args: ~

# `pointwise` also goes to every context-aware model.
models:
  DMF: *pointwise
  FISM: *pointwise
  NAIS: *pointwise
  NeuMF: *pointwise
  NNCF: *pointwise
  CDAE: *by_user
  DiffRec: *by_user
  ENMF: *by_user
  LDiffRec: *by_user
  MacridVAE: *by_user
  MultiDAE: *by_user
  MultiVAE: *by_user
  RaCT: *by_user
  RecVAE: *by_user
  WideDeep:
    attribute_crosses: true   # a wide weight per (user attribute value, item attribute value), as in the paper
