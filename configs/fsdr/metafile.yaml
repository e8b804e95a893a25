# No results are listed: none was measured at full scale. The README has the paper's.
Collections:
- Name: FSDR
  License: Apache License 2.0
  README: configs/fsdr/README.md
Models:
- Name: fsdr_deeplabv3plus_r101_gtav
  In Collection: FSDR
  Config: configs/fsdr/deeplabv3plus_r101_gtav.py
  Metadata:
    Training Data: GTAV
