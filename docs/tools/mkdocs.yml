# From the top of the repository: mkdocs build --strict -f docs/tools/mkdocs.yml
site_name: gamlite
docs_dir: ..
site_dir: ../../site
exclude_docs: tools/
# So that the built pages can be opened as files.
use_directory_urls: false
theme: readthedocs
extra_css: [site.css]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [../..]
          options:
            docstring_section_style: list
            docstring_style: numpy
            filters: ["!^_", "!^(kind|state|restore)$"]
            # Descriptions that several functions share are filled in at import.
            force_inspection: true
            heading_level: 3
            line_length: 100
            members_order: source
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Start:
      - Getting started: getting-started.md
      - Which model?: choosing.md
      - Coming from R: coming-from-r.md
  - Every model:
      - Formulas: formulas.md
      - Reading a fit: results.md
      - Effects, tests and tables: effects.md
  - Kinds of model:
      - Kinds of response: responses.md
      - Survival and quantiles: survival-and-quantiles.md
      - Additive models: additive-models.md
      - Grouped and correlated rows: mixed-models.md
      - Smoothers: smoothers.md
      - Selection: selection.md
      - Non-linear fits: signals.md
  - Data:
      - Your data: inputs.md
      - Lists in cells: lists.md
      - More rows than memory: large-data.md
      - Other libraries: other-libraries.md
      - Saving: saving.md
  - Vignettes:
      - Wages: vignettes/wage.md
      - Odds ratios: vignettes/odds.md
      - Centiles: vignettes/centiles.md
      - Three smoothers: vignettes/smoothers.md
      - Bikeshare: vignettes/bikeshare.md
      - Growth: vignettes/growth.md
      - Hitters: vignettes/hitters.md
      - Spectra: vignettes/spectra.md
      - Physical models: vignettes/physical_models.md
      - Flights: vignettes/big_data.md
  - Reference:
      - Glossary: glossary.md
      - API: api.md
      - Limits: limits.md
      - Calibration: calibration.md
      - Speed: speed.md
      - Architecture: architecture.md
