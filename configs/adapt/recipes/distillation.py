# Trains on a frozen teacher's labels. Without --teacher, DINOv2 is first trained on the source.
adaptation = dict(teacher="dinov2", methods=[dict(type="Distillation")], rare_class_prob=1.0)
