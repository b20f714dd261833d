# `make docs` builds the manual into build/site. A broken link, anchor or reference fails the build.
site_name: Torqline
site_description: Fast robot inverse dynamics
site_dir: build/site
use_directory_urls: false  # so that the pages open from a folder, too
exclude_docs: tools/
not_in_nav: source/
hooks: [docs/tools/hooks.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # nothing is fetched from elsewhere
  palette: {primary: blue grey}
  features: [content.code.copy, navigation.footer, navigation.tabs]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/tools/field_comments.py]
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            group_by_category: false
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            signature_crossrefs: true
            show_source: false
            line_length: 90
            docstring_section_style: list
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}

nav:
  - Start:
      - index.md
      - tutorial.md
      - conventions.md
      - command-line.md
      - coming-from.md
      - platforms.md
  - Robots and motions:
      - robot-files.md
      - viewer.md
      - friction.md
      - springs.md
      - closed-chains.md
      - drives.md
      - logs.md
      - sampling.md
      - motions.md
      - fastest.md
  - Jobs:
      - torques.md
      - limits.md
      - contacts.md
      - sizing.md
      - identification.md
      - sensing.md
      - control.md
      - optimal-control.md
      - task-space.md
      - space.md
  - In your code:
      - compile.md
      - overrides.md
      - mujoco.md
      - pytorch.md
      - jax.md
      - casadi.md
      - c-export.md
  - Reference:
      - reference/index.md
      - Python:
          - reference/torqline.md
          - reference/robot.md
          - reference/torqline-motions.md
          - reference/torqline-control.md
          - reference/torqline-space.md
          - reference/results.md
      - reference/commands.md
      - reference/robot-files.md
  - How it works:
      - algorithm.md
      - architecture.md
      - performance.md
