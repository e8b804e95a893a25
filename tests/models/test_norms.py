import pytest
import torch
import workers
from mmengine.registry import MODELS
from support import run_on_two_ranks

from mmseg_advstyle.models.norms.instance_norm import InstanceNorm
from mmseg_advstyle.models.norms.iter_norm import IterNorm
from mmseg_advstyle.models.norms.switchable_whitening import SwitchableWhitening
from mmseg_advstyle.models.norms.whitening import compute_newton_whitening


def make_features():
    mixing = torch.eye(8) + 0.2 * torch.randn(8, 8)
    features = torch.einsum("oc,bchw->bohw", mixing, torch.randn(4, 8, 9, 7))
    return (features + torch.randn(4, 8, 1, 1)).double()


def compute_moments(rows):
    return rows.mean(1, keepdim=True), torch.cov(rows, correction=0)


def compute_inverse_sqrt(covariance):
    eigenvalues, eigenvectors = torch.linalg.eigh(covariance + 1e-5 * torch.eye(len(covariance)))
    return eigenvectors @ eigenvalues.rsqrt().diag() @ eigenvectors.T


def compute_batch_moments(group):
    return compute_moments(group.transpose(0, 1).flatten(1))


def randomize_affine(layer):
    layer.weight.data.uniform_(0.5, 2)
    layer.bias.data.normal_()
    return layer.double()


def apply_affine(layer, whitened_groups):
    return torch.cat(whitened_groups, 1) * layer.weight[:, None] + layer.bias[:, None]


def test_newton_whitening_matches_the_scalar_iteration():
    _, covariance = compute_batch_moments(make_features())
    eigenvalues, eigenvectors = torch.linalg.eigh(covariance)
    estimate = torch.ones_like(eigenvalues)
    for _ in range(5):
        estimate = 1.5 * estimate - 0.5 * estimate**3 * eigenvalues / eigenvalues.sum()
    expected = eigenvectors @ (estimate / eigenvalues.sum().sqrt()).diag() @ eigenvectors.T
    torch.testing.assert_close(compute_newton_whitening(covariance, 5), expected)


def test_iter_norm_converges_to_zca_whitening():
    features, layer = make_features(), randomize_affine(IterNorm(8, group_size=4, iterations=11))
    groups = features.flatten(2).split(4, 1)
    whitened_groups = [
        compute_inverse_sqrt(compute_batch_moments(group)[1])
        @ (group - compute_batch_moments(group)[0])
        for group in groups
    ]
    torch.testing.assert_close(
        layer(features).flatten(2), apply_affine(layer, whitened_groups), atol=1e-5, rtol=0
    )

    # The running statistics are updated with momentum 0.1.
    whitened_groups = [
        (0.9 * torch.eye(4) + 0.1 * compute_inverse_sqrt(compute_batch_moments(group)[1]))
        @ (group - 0.1 * compute_batch_moments(group)[0])
        for group in groups
    ]
    torch.testing.assert_close(
        layer.eval()(features).flatten(2), apply_affine(layer, whitened_groups), atol=1e-5, rtol=0
    )


def test_switchable_whitening_converges_to_zca_of_mixed_statistics():
    features, layer = (
        make_features(),
        randomize_affine(SwitchableWhitening(8, group_size=4, iterations=11)),
    )
    layer.mean_logits.data = torch.tensor([0.2, 0.8]).double().log()
    layer.covariance_logits.data = torch.tensor([0.7, 0.3]).double().log()

    def compute_expected(batch_ratio):
        whitened_groups = []
        for group in features.flatten(2).split(4, 1):
            mean, covariance = (batch_ratio * value for value in compute_batch_moments(group))
            whitened = [
                compute_inverse_sqrt(0.7 * covariance + 0.3 * compute_moments(rows)[1])
                @ (rows - 0.2 * mean - 0.8 * compute_moments(rows)[0])
                for rows in group
            ]
            whitened_groups.append(torch.stack(whitened))
        return apply_affine(layer, whitened_groups)

    torch.testing.assert_close(layer(features).flatten(2), compute_expected(1), atol=1e-5, rtol=0)
    torch.testing.assert_close(
        layer.eval()(features).flatten(2), compute_expected(0.01), atol=1e-5, rtol=0
    )


def test_instance_norm_standardizes_each_channel():
    features, layer = make_features(), randomize_affine(InstanceNorm(8))
    rows = features.flatten(2)
    standardized = (rows - rows.mean(2, True)) / (
        rows.var(2, correction=0, keepdim=True) + 1e-5
    ).sqrt()
    for inputs in (features, features.contiguous(memory_format=torch.channels_last)):
        torch.testing.assert_close(layer(inputs).flatten(2), apply_affine(layer, [standardized]))


@pytest.mark.parametrize("norm_type", [InstanceNorm, IterNorm, SwitchableWhitening])
def test_norms_preserve_the_layout_and_its_gradient(norm_type):
    features, layer, gradients = make_features(), randomize_affine(norm_type(8)), []
    for memory_format in (torch.contiguous_format, torch.channels_last):
        inputs = features.clone(memory_format=memory_format).requires_grad_()
        result = layer(inputs)
        assert result.is_contiguous(memory_format=memory_format)
        gradients.append(
            torch.autograd.grad(result.pow(3).sum(), [inputs, layer.weight, layer.bias])
        )
    torch.testing.assert_close(*gradients)


@pytest.mark.skipif(torch.cuda.is_available(), reason="two CPU ranks")
@pytest.mark.parametrize("name", ["IterNorm", "SwitchableWhitening"])
def test_whitening_on_two_ranks_matches_one_rank(name, tmp_path):
    features = make_features()
    run_on_two_ranks(workers.run_whitening_on_rank, name, features, tmp_path)
    result = MODELS.get(name)(8).double()(features.requires_grad_())
    result.pow(3).sum().backward()
    results, gradients = zip(*(torch.load(tmp_path / f"rank{rank}.pt") for rank in range(2)))
    torch.testing.assert_close(torch.cat(results), result)
    torch.testing.assert_close(torch.cat(gradients), features.grad)
