_base_ = "../protocols/cityscapes_to_acdc_advstyle.py"
# The source is real, so a teacher's labels must not cost much of its accuracy.
adaptation = dict(acceptance=dict(max_source_drop=0.1))
