# No results are listed: none was measured at full scale.
Collections:
- Name: Protocols
  License: Apache License 2.0
  README: configs/protocols/README.md
Models:
- Name: protocols_camvid_day_to_dusk_advstyle
  In Collection: Protocols
  Config: configs/protocols/camvid_day_to_dusk_advstyle.py
  Metadata:
    Training Data: CamVid
- Name: protocols_camvid_day_to_dusk_baseline
  In Collection: Protocols
  Config: configs/protocols/camvid_day_to_dusk_baseline.py
  Metadata:
    Training Data: CamVid
- Name: protocols_cityscapes_to_acdc_advstyle
  In Collection: Protocols
  Config: configs/protocols/cityscapes_to_acdc_advstyle.py
  Metadata:
    Training Data: Cityscapes
- Name: protocols_cityscapes_to_acdc_baseline
  In Collection: Protocols
  Config: configs/protocols/cityscapes_to_acdc_baseline.py
  Metadata:
    Training Data: Cityscapes
- Name: protocols_cityscapes_to_acdc_dinov2
  In Collection: Protocols
  Config: configs/protocols/cityscapes_to_acdc_dinov2.py
  Metadata:
    Training Data: Cityscapes
- Name: protocols_cityscapes_to_bdd100k+mapillary_advstyle
  In Collection: Protocols
  Config: configs/protocols/cityscapes_to_bdd100k+mapillary_advstyle.py
  Metadata:
    Training Data: Cityscapes
- Name: protocols_cityscapes_to_bdd100k+mapillary_baseline
  In Collection: Protocols
  Config: configs/protocols/cityscapes_to_bdd100k+mapillary_baseline.py
  Metadata:
    Training Data: Cityscapes
- Name: protocols_cityscapes_to_night+fog_advstyle
  In Collection: Protocols
  Config: configs/protocols/cityscapes_to_night+fog_advstyle.py
  Metadata:
    Training Data: Cityscapes
- Name: protocols_cityscapes_to_night+fog_baseline
  In Collection: Protocols
  Config: configs/protocols/cityscapes_to_night+fog_baseline.py
  Metadata:
    Training Data: Cityscapes
- Name: protocols_gtav+synthia+urbansyn_advstyle
  In Collection: Protocols
  Config: configs/protocols/gtav+synthia+urbansyn_advstyle.py
  Metadata:
    Training Data: GTAV + SYNTHIA + UrbanSyn
- Name: protocols_gtav+synthia+urbansyn_baseline
  In Collection: Protocols
  Config: configs/protocols/gtav+synthia+urbansyn_baseline.py
  Metadata:
    Training Data: GTAV + SYNTHIA + UrbanSyn
- Name: protocols_loveda_rural_to_urban_advstyle
  In Collection: Protocols
  Config: configs/protocols/loveda_rural_to_urban_advstyle.py
  Metadata:
    Training Data: LoveDA
- Name: protocols_loveda_rural_to_urban_baseline
  In Collection: Protocols
  Config: configs/protocols/loveda_rural_to_urban_baseline.py
  Metadata:
    Training Data: LoveDA
- Name: protocols_loveda_urban_to_rural_advstyle
  In Collection: Protocols
  Config: configs/protocols/loveda_urban_to_rural_advstyle.py
  Metadata:
    Training Data: LoveDA
- Name: protocols_loveda_urban_to_rural_baseline
  In Collection: Protocols
  Config: configs/protocols/loveda_urban_to_rural_baseline.py
  Metadata:
    Training Data: LoveDA
- Name: protocols_synthia_robustnet_advstyle
  In Collection: Protocols
  Config: configs/protocols/synthia_robustnet_advstyle.py
  Metadata:
    Training Data: SYNTHIA
- Name: protocols_synthia_robustnet_baseline
  In Collection: Protocols
  Config: configs/protocols/synthia_robustnet_baseline.py
  Metadata:
    Training Data: SYNTHIA
