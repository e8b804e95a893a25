# No results are listed: none was measured at full scale.
Collections:
- Name: Adapt
  License: Apache License 2.0
  README: configs/adapt/README.md
Models:
- Name: adapt_gtav_to_cityscapes
  In Collection: Adapt
  Config: configs/adapt/gtav_to_cityscapes.py
  Metadata:
    Training Data: GTAV
- Name: adapt_cityscapes_to_acdc
  In Collection: Adapt
  Config: configs/adapt/cityscapes_to_acdc.py
  Metadata:
    Training Data: Cityscapes
