# The checks of .ci/run, with the tools of `pip install -e ".[lint]"`.
repos:
  - repo: local
    hooks:
      - {id: ruff-check, name: ruff check, entry: ruff check ., language: system, pass_filenames: false}
      - {id: ruff-format, name: ruff format, entry: ruff format --check ., language: system, pass_filenames: false}
      - {id: mypy, name: mypy, entry: mypy, language: system, pass_filenames: false}
      - {id: imports, name: one-way imports, entry: lint-imports, language: system, pass_filenames: false}
