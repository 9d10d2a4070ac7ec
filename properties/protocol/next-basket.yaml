# Each user's last basket tests and the one before validates. Buying an item again counts.
eval_args:
  split: {basket: valid_and_test}
  order: TO
  group_by: user
  mode: full
repeats: keep
rm_dup_inter: ~
