# Rural to urban.
_base_ = "source.py"
_base_.train_dataloader.dataset.pipeline[2].crop_size = 512
train_dataloader = dict(
    dataset=dict(type="LoveDA", data_root="data/loveda", split="train", region="rural")
)
val_dataloader = dict(
    dataset=dict(
        domains=dict(
            _delete_=True,
            urban=dict(type="LoveDA", data_root="data/loveda", region="urban"),
            rural=dict(type="LoveDA", data_root="data/loveda", region="rural"),
        ),
        select=["urban"],
    )
)
test_dataloader = val_dataloader
