# The model and optimizer of the teacher that `advstyle adapt` trains. The data is the student's.
_base_ = ["../models/dinov2_vits.py", "../schedules/adamw_40k.py"]
model = dict(decode_head=dict(cells=4, channels=64))
optim_wrapper = dict(paramwise_cfg=dict(backbone=0.3))
