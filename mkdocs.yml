site_name: mogr
site_dir: build/site
use_directory_urls: false  # So that the pages also open from disk.
exclude_docs: hooks/
watch: [mogr, README.md, CHANGELOG.md]

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Modality distraction:
      - evaluate.md
      - vector.md
      - transfer.md
      - compare.md
      - tracing.md
      - flow.md
      - saes.md
      - study.md
      - paper.md
  - Easy-option bias:
      - audit.md
      - debias.md
  - Questions:
      - data.md
      - drawn-pool.md
      - pools.md
  - Models and machines:
      - models.md
      - prompts.md
      - chat.md
      - runs.md
      - devices.md
      - speed.md
  - results.md
  - Reference:
      - glossary.md
      - reference/commands.md
      - reference/python.md
      - architecture.md
      - changelog.md

theme:
  name: material
  font: false  # The theme would fetch its fonts from Google.
  features: [navigation.sections, navigation.footer, content.code.copy]

markdown_extensions:
  - toc: {permalink: true}
  - pymdownx.highlight
  - pymdownx.superfences

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks: [docs/hooks/pages.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/hooks/command_arguments.py]
            allow_inspection: false  # Read the source, and import no torch.
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false  # It would take a named tuple's fields for unknown arguments.
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_root_heading: true
            show_source: false
