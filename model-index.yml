Import:
  - configs/baseline/metafile.yaml
  - configs/advstyle/metafile.yaml
  - configs/randstyle/metafile.yaml
  - configs/mixstyle/metafile.yaml
  - configs/crossstyle/metafile.yaml
  - configs/advpixel/metafile.yaml
  - configs/shade/metafile.yaml
  - configs/dinov2/metafile.yaml
  - configs/best/metafile.yaml
