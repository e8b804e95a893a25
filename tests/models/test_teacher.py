import pytest
import torch
from mmengine.runner import load_state_dict
from support import ISW, assert_same_weights, build_tiny_segmentor
from torch import nn

from mmseg_advstyle.errors import InputError
from mmseg_advstyle.models.teacher import Teacher, copy_network


def build_network():
    return nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))


def test_copy_network_omits_training_only_modules():
    model = build_tiny_segmentor(**ISW)
    network = copy_network(model)
    expected = {k: v for k, v in model.state_dict().items() if not k.startswith("regularizers.")}
    assert_same_weights(network.state_dict(), expected)
    assert network.backbone.conv1.weight is not model.backbone.conv1.weight
    assert not hasattr(network, "augmenter") and len(model.regularizers) == 1


def test_copy_network_shares_the_children_that_the_transform_keeps():
    network, replacement = build_network(), nn.Identity()
    result = copy_network(network, lambda child: replacement if child is network[1] else child)
    assert list(result) == [network[0], replacement] and network[1] is not replacement


def test_teacher_stays_frozen_and_in_eval_mode():
    student, x = build_network(), torch.randn(3, 2, requires_grad=True)
    teacher, expected = Teacher(student).train(), student.eval()(x).detach()
    student[0].weight.data += 1
    teacher.update_weights(student)
    assert torch.equal(teacher(x), expected) and not teacher(x).requires_grad
    assert not any(parameter.requires_grad for parameter in teacher.parameters())


def test_teacher_averages_parameters_and_copies_buffers():
    student = build_network()
    teacher = Teacher(student, momentum=0.25)
    student[1].weight.data.fill_(5)
    student[1].running_mean.fill_(3)
    teacher.update_weights(student)
    assert teacher.network[1].weight.tolist() == [2, 2]
    assert teacher.network[1].running_mean.tolist() == [3, 3]


@pytest.mark.parametrize("load", [nn.Module.load_state_dict, load_state_dict])
def test_teacher_uses_the_state_dict_keys_of_its_network(load):
    expected = nn.ModuleDict(dict(teacher=build_network())).state_dict()
    parent_module = nn.ModuleDict(dict(teacher=Teacher(build_network())))
    load(parent_module, expected, strict=True)
    assert_same_weights(parent_module.state_dict(), expected)


def test_teacher_rejects_a_momentum_out_of_range():
    with pytest.raises(InputError, match=r"Teacher: momentum must be in \[0, 1\], got 2"):
        Teacher(build_network(), momentum=2)
