# The project's own tools, so that a commit is judged as CI judges it.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, cython-lint, mypy and import-linter
        entry: make lint
        language: system
        types_or: [python, pyi, cython, toml]
        pass_filenames: false
