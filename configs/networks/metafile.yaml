# No results are listed: none was measured at full scale.
Collections:
- Name: Other networks
  License: Apache License 2.0
  README: configs/networks/README.md
Models:
- Name: smp_unet_r50_gtav
  In Collection: Other networks
  Config: configs/networks/smp_unet_r50_gtav.py
  Metadata:
    Training Data: GTAV
- Name: hf_segformer_b0_gtav
  In Collection: Other networks
  Config: configs/networks/hf_segformer_b0_gtav.py
  Metadata:
    Training Data: GTAV
- Name: hf_mask2former_swin_t_gtav
  In Collection: Other networks
  Config: configs/networks/hf_mask2former_swin_t_gtav.py
  Metadata:
    Training Data: GTAV
- Name: segformer_b0_gtav
  In Collection: Other networks
  Config: configs/networks/segformer_b0_gtav.py
  Metadata:
    Training Data: GTAV
- Name: dinov3_vits_gtav
  In Collection: Other networks
  Config: configs/networks/dinov3_vits_gtav.py
  Metadata:
    Training Data: GTAV
