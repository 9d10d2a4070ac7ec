# The split of `full`, against 99 fixed, distinct items the user never had.
eval_args:
  split: {LS: valid_and_test}
  order: TO
  group_by: user
  mode: uni99
