# `make docs` builds the site. Paths are from the repository's root: see scripts/site_hooks.py.
site_name: streamseg
site_dir: build/site
use_directory_urls: false # so that pages open from disk too
hooks: [scripts/site_hooks.py]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

not_in_nav: tests/speech/README.md
nav:
  - Home: README.md
  - Tutorial: docs/tutorial.md
  - How to:
      - docs/how-to/video-call.md
      - docs/how-to/browser.md
      - docs/how-to/folder.md
      - docs/how-to/recogniser.md
      - docs/how-to/hosted-api.md
      - docs/how-to/mqtt.md
      - docs/how-to/home.md
      - docs/how-to/telephone.md
      - docs/how-to/server.md
      - docs/how-to/organisation.md
      - docs/how-to/ray.md
      - docs/how-to/offline.md
      - docs/how-to/tune.md
  - Reference:
      - docs/reference/commands.md
      - docs/reference/settings.md
      - docs/reference/events.md
      - docs/reference/routes.md
      - docs/reference/meetings.md
      - docs/reference/python.md
      - docs/reference/sources.md
      - docs/reference/formats.md
      - docs/reference/voices.md
      - docs/reference/transcription.md
      - docs/reference/mqtt.md
      - docs/reference/models.md
  - docs/figures.md
  - docs/limits.md
  - Contributing:
      - docs/contributing/architecture.md
      - docs/contributing/diarizer.md
      - docs/contributing/kernels.md
      - training/README.md
      - docs/contributing/testing.md
  - CHANGELOG.md
