# No results are listed: none was measured at full scale. The README has the paper's.
Collections:
- Name: RandStyle
  License: Apache License 2.0
  README: configs/randstyle/README.md
  Paper:
    Title: Adversarial Style Augmentation for Domain Generalized Urban-Scene Segmentation
    URL: https://arxiv.org/abs/2207.04892
Models:
- Name: randstyle_deeplabv3plus_r50_gtav
  In Collection: RandStyle
  Config: configs/randstyle/deeplabv3plus_r50_gtav.py
  Metadata:
    Training Data: GTAV
