# No results are listed: none was measured at full scale.
Collections:
- Name: SHADE
  License: Apache License 2.0
  README: configs/shade/README.md
Models:
- Name: shade_deeplabv3plus_r50_gtav
  In Collection: SHADE
  Config: configs/shade/deeplabv3plus_r50_gtav.py
  Metadata:
    Training Data: GTAV
- Name: shade_deeplabv3plus_r50_advstyle_gtav
  In Collection: SHADE
  Config: configs/shade/deeplabv3plus_r50_advstyle_gtav.py
  Metadata:
    Training Data: GTAV
