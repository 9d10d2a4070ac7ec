# Hu et al., SIGIR 2020.
k: 300              # neighbours
num_groups: 7       # of a user's baskets
basket_decay: 0.9   # within a group
group_decay: 0.7
alpha: 0.7          # the share of the user's own vector
