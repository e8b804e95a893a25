# No results are listed: none was measured at full scale. The README has the paper's.
Collections:
- Name: DRPC
  License: Apache License 2.0
  README: configs/drpc/README.md
Models:
- Name: drpc_deeplabv3plus_r101_gtav
  In Collection: DRPC
  Config: configs/drpc/deeplabv3plus_r101_gtav.py
  Metadata:
    Training Data: GTAV
