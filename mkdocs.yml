site_name: hwnas
site_dir: build/site
strict: true
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions: [pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            separate_signature: true
nav:
  - A first search: index.md
  - Guides:
      - data.md
      - search.md
      - fit.md
      - report.md
      - deploying.md
      - pyg.md
      - profiling.md
      - fpga.md
      - scaling.md
      - extending.md
  - Reference:
      - commands.md
      - api.md
      - spaces.md
      - methods.md
      - targets.md
      - kernels.md
      - formats.md
      - architecture.md
      - benchmarks.md
