site_name: Matinee
strict: true
use_directory_urls: false  # so that the site also works from a folder
exclude_docs: |
  *.py
  !examples/*.py
  __pycache__/
hooks: [docs/site_hooks.py]
validation: {omitted_files: warn, anchors: warn, unrecognized_links: warn}

theme:
  name: material
  font: false  # which would be fetched from another site
  features: [navigation.sections, navigation.footer, content.code.copy]

markdown_extensions: [pymdownx.superfences, pymdownx.highlight, toc: {permalink: true, toc_depth: 3}]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/public_members.py]
            filters: ["!^_", "^__call__$"]
            heading_level: 3
            members_order: source
            separate_signature: true
            show_if_no_docstring: true
            show_root_heading: true
            show_root_full_path: false
            show_signature_annotations: true
            show_source: false

nav:
  - Matinee: index.md
  - tutorial.md
  - How to:
      - training.md
      - environments.md
      - starting.md
      - suites.md
      - reacher.md
      - unity.md
      - runs.md
      - deploy.md
      - sweeps.md
      - tune.md
      - scaling.md
      - ray.md
      - extending.md
      - sb3.md
  - Explanations:
      - lambda.md
      - algorithms.md
      - defaults.md
      - attempts.md
      - speed.md
      - architecture.md
  - Reference:
      - api.md
      - settings.md
      - commands.md
      - spaces.md
      - files.md
      - report.md
      - results.md
      - benchmarks.md
      - CHANGELOG.md
