# The paper's implicit branch alone: ids, no attributes.
embedding_size: 32           # p and q
implicit_hidden_size: [32]   # the MLP over p * q
fusion_hidden_size: [64]
dropout_prob: 0.0            # on the input of the fusion layers

learning_rate: 0.001
stopping_step: 5
