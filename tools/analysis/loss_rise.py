"""Measure AdvStyle's increase of a model's loss on training crops, with and without clamping."""

import argparse
import itertools

import torch

from advstyle_cli.arguments import add_image_count_argument, parse_float_list
from mmseg_advstyle.apis import load_model
from mmseg_advstyle.augment import AdvStyle
from mmseg_advstyle.engine.sample_batches import build_source_dataset, iter_sample_batches


@torch.no_grad()
def main() -> None:
    """Print the mean loss increase and its standard error for each gamma."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("checkpoint")
    parser.add_argument("--gammas", type=parse_float_list, default="3,40")
    add_image_count_argument(parser, default=48)
    args = parser.parse_args()

    model = load_model(args.config, args.checkpoint)
    dataset = build_source_dataset(model.cfg, training=True)
    crops, batches = zip(*iter_sample_batches(model, dataset, args.images, "crops", training=True))
    images, samples = torch.cat(crops), [sample for (sample,) in batches]
    clean_losses = model.compute_per_image_losses(images, samples)
    print(f"clean loss {clean_losses.mean():.3f}")
    for gamma, clamp in itertools.product(args.gammas, (False, True)):
        augmenter = AdvStyle(gamma, clamp=clamp, **model.normalization.to_augmenter_arguments())
        augmented = model.augment_images(images, samples, augmenter)
        increases = model.compute_per_image_losses(augmented, samples) - clean_losses
        standard_error = increases.std() / len(increases) ** 0.5
        print(f"gamma {gamma:g}, clamp={clamp}: {increases.mean():+.3f} ± {standard_error:.3f}")


if __name__ == "__main__":
    main()
