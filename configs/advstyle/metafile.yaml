# No results are listed: none was measured at full scale. The README has the paper's.
Collections:
- Name: AdvStyle
  License: Apache License 2.0
  README: configs/advstyle/README.md
  Paper:
    Title: Adversarial Style Augmentation for Domain Generalized Urban-Scene Segmentation
    URL: https://arxiv.org/abs/2207.04892
Models:
- Name: advstyle_deeplabv3plus_mobilenetv2_gtav
  In Collection: AdvStyle
  Config: configs/advstyle/deeplabv3plus_mobilenetv2_gtav.py
  Metadata:
    Training Data: GTAV
- Name: advstyle_deeplabv3plus_mobilenetv2_ibn_gtav
  In Collection: AdvStyle
  Config: configs/advstyle/deeplabv3plus_mobilenetv2_ibn_gtav.py
  Metadata:
    Training Data: GTAV
- Name: advstyle_deeplabv3plus_mobilenetv2_isw_gtav
  In Collection: AdvStyle
  Config: configs/advstyle/deeplabv3plus_mobilenetv2_isw_gtav.py
  Metadata:
    Training Data: GTAV
- Name: advstyle_deeplabv3plus_r50_gtav
  In Collection: AdvStyle
  Config: configs/advstyle/deeplabv3plus_r50_gtav.py
  Metadata:
    Training Data: GTAV
- Name: advstyle_deeplabv3plus_r50_ibn_gtav
  In Collection: AdvStyle
  Config: configs/advstyle/deeplabv3plus_r50_ibn_gtav.py
  Metadata:
    Training Data: GTAV
- Name: advstyle_deeplabv3plus_r50_isw_gtav
  In Collection: AdvStyle
  Config: configs/advstyle/deeplabv3plus_r50_isw_gtav.py
  Metadata:
    Training Data: GTAV
- Name: advstyle_deeplabv3plus_r101_gtav
  In Collection: AdvStyle
  Config: configs/advstyle/deeplabv3plus_r101_gtav.py
  Metadata:
    Training Data: GTAV
- Name: advstyle_deeplabv3plus_r101_ibn_gtav
  In Collection: AdvStyle
  Config: configs/advstyle/deeplabv3plus_r101_ibn_gtav.py
  Metadata:
    Training Data: GTAV
- Name: advstyle_deeplabv3plus_r101_isw_gtav
  In Collection: AdvStyle
  Config: configs/advstyle/deeplabv3plus_r101_isw_gtav.py
  Metadata:
    Training Data: GTAV
- Name: advstyle_deeplabv3plus_r101_synthia
  In Collection: AdvStyle
  Config: configs/advstyle/deeplabv3plus_r101_synthia.py
  Metadata:
    Training Data: SYNTHIA
- Name: advstyle_deeplabv3plus_r101_ibn_synthia
  In Collection: AdvStyle
  Config: configs/advstyle/deeplabv3plus_r101_ibn_synthia.py
  Metadata:
    Training Data: SYNTHIA
- Name: advstyle_deeplabv3plus_r101_isw_synthia
  In Collection: AdvStyle
  Config: configs/advstyle/deeplabv3plus_r101_isw_synthia.py
  Metadata:
    Training Data: SYNTHIA
- Name: advstyle_deeplabv3plus_r50_gtav+synthia
  In Collection: AdvStyle
  Config: configs/advstyle/deeplabv3plus_r50_gtav+synthia.py
  Metadata:
    Training Data: GTAV + SYNTHIA
- Name: advstyle_deeplabv3plus_r50_ibn_gtav+synthia
  In Collection: AdvStyle
  Config: configs/advstyle/deeplabv3plus_r50_ibn_gtav+synthia.py
  Metadata:
    Training Data: GTAV + SYNTHIA
- Name: advstyle_deeplabv3plus_r50_isw_gtav+synthia
  In Collection: AdvStyle
  Config: configs/advstyle/deeplabv3plus_r50_isw_gtav+synthia.py
  Metadata:
    Training Data: GTAV + SYNTHIA
- Name: advstyle_deeplabv3plus_r50_economy_gtav
  In Collection: AdvStyle
  Config: configs/advstyle/deeplabv3plus_r50_economy_gtav.py
  Metadata:
    Training Data: GTAV
