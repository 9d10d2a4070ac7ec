# RecBole's published set-up for click prediction: ratings of 3 are dropped, and 4 and 5 are positives.
protocol: ctr
val_interval: {rating: "[1,2];[4,5]"}
embedding_size: 16
train_batch_size: 4096
stopping_step: 3
models:
  DeepFM: {learning_rate: 0.005, dropout_prob: 0.1, mlp_hidden_size: [256, 256, 256]}
  WideDeep: {learning_rate: 0.005, dropout_prob: 0.1, mlp_hidden_size: [256, 256, 256]}
