# Ridge regression from a user's attributes to the items they have: the baseline for new users.
reg_weight: 100.0
