site_name: kinvec
site_dir: build/site
strict: true
theme: readthedocs
hooks: [tools/docs_hooks.py]
validation:
  links:
    anchors: warn
markdown_extensions:
  - tables
  - toc: { permalink: true }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: google
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
