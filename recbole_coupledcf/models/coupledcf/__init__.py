"""CoupledCF (Zhang et al., IJCAI 2018) and its ablations.

Start reading at ``model.py``, then ``network.py``, which lists the paper's equations and the file of each.
"""
