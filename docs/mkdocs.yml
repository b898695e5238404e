# The site is the checkout itself, so a link works here just as it does in the repository.
site_name: staticflow
docs_dir: ..
site_dir: /tmp/staticflow-manual
exclude_docs: |
  /tests/golden/
  /build/
  /venv/
  *.egg-info/
  __pycache__/
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
theme: readthedocs
nav:
  - README.md
  - docs/tutorial.md
  - Guides to programs:
      - docs/dynamic.md
      - docs/models.md
      - docs/optimizers.md
      - docs/control-flow.md
      - docs/shapes.md
      - docs/extending.md
      - docs/testing.md
  - Guides to strategies:
      - docs/strategy.md
      - docs/precision.md
      - docs/memory.md
      - docs/tuning.md
      - docs/distributed.md
      - docs/data-parallel.md
      - docs/checkpoints.md
  - Guides to porting:
      - docs/torch-compile.md
      - docs/fluid.md
      - docs/fleet.md
      - docs/inference.md
      - docs/poptorch.md
      - docs/popart.md
      - docs/applications.md
      - docs/onnx.md
  - Reference:
      - docs/glossary.md
      - docs/reference.md
      - docs/api.md
      - docs/pytorch-ops.md
      - docs/commands.md
      - docs/plans.md
      - docs/files.md
      - docs/performance.md
      - docs/platforms.md
  - Internals:
      - docs/architecture.md
      - docs/debugging.md
      - CONTRIBUTING.md
