# Replaces the running statistics of batch norm by those of the frames, without any training.
adaptation = dict(batch_norm_weight=1.0)
