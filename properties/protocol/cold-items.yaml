# A tenth of the items validate and a tenth test. Users in training rank the items of that group.
eval_args:
  split: {cold_items: [0.8, 0.1, 0.1]}
  order: TO
  group_by: user
  mode: full
# New items with the same attributes always tie. Putting the held-out ones last would hide what a model knows.
ties: random
