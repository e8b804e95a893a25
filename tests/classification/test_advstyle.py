"""ERM and AdvStyle against their formulas."""

import torch
import torch.nn.functional as F
from classification_support import assert_same_gradients, build_classifier, make_digit_batch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close


def test_erm_is_cross_entropy_on_the_digits_network():
    model, (x, y) = build_classifier("digits_erm"), make_digit_batch(4)
    assert sum(p.numel() for p in model.parameters()) == 4_547_466
    backbone = model.backbone
    z = F.max_pool2d(backbone.conv2(F.max_pool2d(backbone.conv1(x).relu(), 2)).relu(), 2).flatten(1)
    assert_close(
        model.loss(x, y),
        dict(loss=cross_entropy(model.head.fc(backbone.fc2(backbone.fc1(z).relu()).relu()), y)),
    )


def test_advstyle_takes_the_papers_step_from_the_clean_pass():
    model, (x, y) = build_classifier("digits_advstyle").train(), make_digit_batch(4)
    mu, sigma = x.mean((2, 3), keepdim=True), (x.var((2, 3), keepdim=True) + 1e-5).sqrt()
    content = (x - mu) / sigma
    style = [mu.requires_grad_(), sigma.requires_grad_()]
    mean_gradient, std_gradient = torch.autograd.grad(
        cross_entropy(model(content * sigma + mu), y) * 4 / 32, style
    )
    augmented = (
        (content * (sigma + 20000 * std_gradient) + mu + 20000 * mean_gradient).clamp(0, 1).detach()
    )
    expected = cross_entropy(model(torch.cat([x, augmented])), y.repeat(2))

    model.loss(x, y)
    batch_sizes = []
    model.backbone.register_forward_pre_hook(lambda _, inputs: batch_sizes.append(len(inputs[0])))
    assert_same_gradients(model.loss(x, y)["loss"], expected, list(model.parameters()))
    assert batch_sizes == [4, 4]  # the pseudo-code has [4, 8]
