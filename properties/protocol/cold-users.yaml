# A tenth of the users validate and a tenth test, with all their items, against the items in training.
eval_args:
  split: {cold_users: [0.8, 0.1, 0.1]}
  order: TO
  group_by: user
  mode: full
