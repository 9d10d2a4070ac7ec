# Each user's last item tests and the one before validates, against every item the user has not had.
eval_args:
  split: {LS: valid_and_test}
  order: TO
  group_by: user
  mode: full
