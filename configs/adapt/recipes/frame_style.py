# Trains on source images with the channel means and standard deviations of the frames.
adaptation = dict(methods=[dict(type="FrameStyle")], lr_scale=0.5)
