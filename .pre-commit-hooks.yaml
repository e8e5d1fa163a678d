- id: dsv41sim-check
  name: Check figures and launch commands with dsv41sim
  description: Tests the check comments in Markdown files and notebooks.
  entry: dsv41sim check --allow-empty --
  language: python
  files: (?i)\.(md|markdown|mdx|qmd|rmd|ipynb)$
  require_serial: true
