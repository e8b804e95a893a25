# No results are listed: none was measured at full scale. The README has the paper's.
Collections:
- Name: AdvPixel
  License: Apache License 2.0
  README: configs/advpixel/README.md
  Paper:
    Title: Adversarial Style Augmentation for Domain Generalized Urban-Scene Segmentation
    URL: https://arxiv.org/abs/2207.04892
Models:
- Name: advpixel_deeplabv3plus_r50_gtav
  In Collection: AdvPixel
  Config: configs/advpixel/deeplabv3plus_r50_gtav.py
  Metadata:
    Training Data: GTAV
