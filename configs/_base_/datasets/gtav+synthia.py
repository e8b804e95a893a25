# The paper does not say how it combines two sources. As in its authors' SHADE, they are
# concatenated, without class-uniform sampling.
_base_ = "source.py"
train_dataloader = dict(
    dataset=dict(
        type="MultiDomainDataset",
        domains=dict(
            gtav=dict(type="GTAV", data_root="data/gtav", split="train"),
            synthia=dict(type="Synthia", data_root="data/synthia"),
        ),
    ),
    sampler=dict(class_uniform_ratio=0.0),
)
