import torch

from mmseg_advstyle.adaptation import BufferConfig, SampleBuffer


def test_buffer_drops_duplicates_and_constant_images(tmp_path):
    images = torch.randint(200, (3, 3, 24, 24), dtype=torch.uint8)
    buffer = SampleBuffer(tmp_path)
    buffer.add_images(torch.cat([images, images[:1] + 30, images[:1] * 0]))
    buffer.add_images(images[1:])
    assert torch.equal(torch.stack(list(buffer)), images)


def test_buffer_evicts_the_oldest_image_after_reopening(tmp_path):
    images = torch.randint(200, (7, 3, 24, 24), dtype=torch.uint8)
    for batch in (images[:3], images[2:]):
        SampleBuffer(tmp_path, BufferConfig(capacity=4)).add_images(batch)
    assert torch.equal(torch.stack(list(SampleBuffer(tmp_path))), images[3:])
    assert len(list(tmp_path.iterdir())) == 4


def test_buffer_stores_any_size_and_decodes_on_demand(tmp_path):
    images = [torch.randint(256, (3, *size)).byte() for size in ((2, 3), (5, 90), (300, 40))]
    SampleBuffer(tmp_path).add_images(iter(images))
    (tmp_path / "00000003.png").write_bytes(b"damaged")
    buffer = SampleBuffer(tmp_path)
    assert len(buffer) == 4
    assert all(torch.equal(*pair) for pair in zip(images, buffer))
