# As `paper`, with random items held out.
eval_args:
  split: {LS: valid_and_test}
  order: RO
  group_by: user
  mode: uni99
