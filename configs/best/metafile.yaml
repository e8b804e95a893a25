# No results are listed: none was measured at full scale.
Collections:
- Name: Best
  License: Apache License 2.0
  README: configs/best/README.md
Models:
- Name: best_deeplabv3plus_r50_gtav
  In Collection: Best
  Config: configs/best/deeplabv3plus_r50_gtav.py
  Metadata:
    Training Data: GTAV
