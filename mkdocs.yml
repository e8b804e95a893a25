site_name: mmseg-advstyle
site_description: Domain generalization for MMSegmentation and MMPretrain
use_directory_urls: false # so that site/index.html opens without a server

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

hooks: [docs/mkdocs_hooks.py]
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, configs, mmseg_advstyle]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_root_full_path: false
            show_signature_annotations: true
            show_source: false

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

not_in_nav: configs/*/README.md
nav:
  - Overview: README.md
  - Getting started:
      - docs/install.md
      - docs/tutorial.md
  - Guides:
      - docs/datasets.md
      - docs/own-data.md
      - docs/annotations.md
      - docs/image-depth.md
      - docs/models.md
      - docs/training.md
      - docs/evaluation.md
      - docs/sweeps.md
      - docs/inspecting.md
      - docs/monitoring.md
      - docs/adaptation.md
      - docs/deployment.md
      - docs/classification.md
      - docs/signs.md
      - docs/extending.md
  - Methods and results:
      - docs/methods.md
      - docs/recipes.md
      - docs/results.md
      - docs/performance.md
  - Reference:
      - docs/commands.md
      - docs/config.md
      - docs/api.md
      - docs/outputs.md
      - docs/formats.md
      - CHANGELOG.md
  - Development:
      - CONTRIBUTING.md
      - docs/architecture.md
