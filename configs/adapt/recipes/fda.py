# Trains on source images with the low-frequency amplitudes of the frames.
adaptation = dict(methods=[dict(type="FDA", prob=0.5)], lr_scale=0.5)
