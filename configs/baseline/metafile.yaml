# No results are listed: none was measured at full scale. The README has the paper's.
Collections:
- Name: Baselines
  License: Apache License 2.0
  README: configs/baseline/README.md
  Paper:
    Title: Adversarial Style Augmentation for Domain Generalized Urban-Scene Segmentation
    URL: https://arxiv.org/abs/2207.04892
Models:
- Name: baseline_deeplabv3plus_mobilenetv2_gtav
  In Collection: Baselines
  Config: configs/baseline/deeplabv3plus_mobilenetv2_gtav.py
  Metadata:
    Training Data: GTAV
- Name: baseline_deeplabv3plus_mobilenetv2_ibn_gtav
  In Collection: Baselines
  Config: configs/baseline/deeplabv3plus_mobilenetv2_ibn_gtav.py
  Metadata:
    Training Data: GTAV
- Name: baseline_deeplabv3plus_mobilenetv2_isw_gtav
  In Collection: Baselines
  Config: configs/baseline/deeplabv3plus_mobilenetv2_isw_gtav.py
  Metadata:
    Training Data: GTAV
- Name: baseline_deeplabv3plus_r50_gtav
  In Collection: Baselines
  Config: configs/baseline/deeplabv3plus_r50_gtav.py
  Metadata:
    Training Data: GTAV
- Name: baseline_deeplabv3plus_r50_sw_gtav
  In Collection: Baselines
  Config: configs/baseline/deeplabv3plus_r50_sw_gtav.py
  Metadata:
    Training Data: GTAV
- Name: baseline_deeplabv3plus_r50_iternorm_gtav
  In Collection: Baselines
  Config: configs/baseline/deeplabv3plus_r50_iternorm_gtav.py
  Metadata:
    Training Data: GTAV
- Name: baseline_deeplabv3plus_r50_ibn_gtav
  In Collection: Baselines
  Config: configs/baseline/deeplabv3plus_r50_ibn_gtav.py
  Metadata:
    Training Data: GTAV
- Name: baseline_deeplabv3plus_r50_isw_gtav
  In Collection: Baselines
  Config: configs/baseline/deeplabv3plus_r50_isw_gtav.py
  Metadata:
    Training Data: GTAV
- Name: baseline_deeplabv3plus_r101_gtav
  In Collection: Baselines
  Config: configs/baseline/deeplabv3plus_r101_gtav.py
  Metadata:
    Training Data: GTAV
- Name: baseline_deeplabv3plus_r101_ibn_gtav
  In Collection: Baselines
  Config: configs/baseline/deeplabv3plus_r101_ibn_gtav.py
  Metadata:
    Training Data: GTAV
- Name: baseline_deeplabv3plus_r101_isw_gtav
  In Collection: Baselines
  Config: configs/baseline/deeplabv3plus_r101_isw_gtav.py
  Metadata:
    Training Data: GTAV
- Name: baseline_deeplabv3plus_r101_synthia
  In Collection: Baselines
  Config: configs/baseline/deeplabv3plus_r101_synthia.py
  Metadata:
    Training Data: SYNTHIA
- Name: baseline_deeplabv3plus_r101_ibn_synthia
  In Collection: Baselines
  Config: configs/baseline/deeplabv3plus_r101_ibn_synthia.py
  Metadata:
    Training Data: SYNTHIA
- Name: baseline_deeplabv3plus_r101_isw_synthia
  In Collection: Baselines
  Config: configs/baseline/deeplabv3plus_r101_isw_synthia.py
  Metadata:
    Training Data: SYNTHIA
- Name: baseline_deeplabv3plus_r50_gtav+synthia
  In Collection: Baselines
  Config: configs/baseline/deeplabv3plus_r50_gtav+synthia.py
  Metadata:
    Training Data: GTAV + SYNTHIA
- Name: baseline_deeplabv3plus_r50_ibn_gtav+synthia
  In Collection: Baselines
  Config: configs/baseline/deeplabv3plus_r50_ibn_gtav+synthia.py
  Metadata:
    Training Data: GTAV + SYNTHIA
- Name: baseline_deeplabv3plus_r50_isw_gtav+synthia
  In Collection: Baselines
  Config: configs/baseline/deeplabv3plus_r50_isw_gtav+synthia.py
  Metadata:
    Training Data: GTAV + SYNTHIA
