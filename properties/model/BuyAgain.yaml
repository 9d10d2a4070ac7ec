# The user's own items, then popular ones.
basket_decay: 0.9   # what each later basket leaves of an event; 1 is the plain count
