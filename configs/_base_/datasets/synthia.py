_base_ = "source.py"
train_dataloader = dict(
    dataset=dict(type="Synthia", data_root="data/synthia"),
    sampler=dict(class_uniform_ratio=0.0),  # its 760 rows hold no complete 1024 px tile
)
# SYNTHIA has no terrain, truck or train.
val_dataloader = dict(
    dataset=dict(
        score_classes=[
            *["road", "sidewalk", "building", "wall", "fence", "pole", "traffic light"],
            *["traffic sign", "vegetation", "sky", "person", "rider", "car", "bus"],
            *["motorcycle", "bicycle"],
        ]
    )
)
test_dataloader = val_dataloader
