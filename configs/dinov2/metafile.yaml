# No results are listed: none was measured at full scale.
Collections:
- Name: DINOv2
  License: Apache License 2.0
  README: configs/dinov2/README.md
Models:
- Name: dinov2_vitb_gtav
  In Collection: DINOv2
  Config: configs/dinov2/vitb_gtav.py
  Metadata:
    Training Data: GTAV
- Name: dinov2_vitl_gtav
  In Collection: DINOv2
  Config: configs/dinov2/vitl_gtav.py
  Metadata:
    Training Data: GTAV
- Name: dinov2_vitl_soma_gtav
  In Collection: DINOv2
  Config: configs/dinov2/vitl_soma_gtav.py
  Metadata:
    Training Data: GTAV
