# The paper's ablation with the global coupling vector only.
attribute_size: 8            # u and v, so the coupling matrix is 8 x 8
explicit_hidden_size: [16]   # the MLP over the local and global vectors
embedding_size: 32           # p and q
implicit_hidden_size: [32]   # the MLP over p * q
fusion_hidden_size: [64]
dropout_prob: 0.0            # on the input of the fusion layers

learning_rate: 0.001
stopping_step: 5
