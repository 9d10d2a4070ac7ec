# 8:1:1 of each user's items at random, RecBole's usual split, with full ranking.
eval_args:
  split: {RS: [0.8, 0.1, 0.1]}
  order: RO
  group_by: user
  mode: full
