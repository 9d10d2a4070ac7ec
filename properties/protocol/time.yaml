# One cut in time for everybody. Users and items that are first seen after training are reported apart.
eval_args:
  split: {time: valid_and_test}
  order: TO
  group_by: none
  mode: full
test_from: 0.9   # a date, a timestamp, or the share of the events that come before it
valid_from: ~    # the same; by default, validation has as many events as the test
