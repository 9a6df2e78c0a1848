# The hook uses the tools of your development environment, so it runs the same versions as CI.
repos:
  - repo: local
    hooks:
      - id: lint
        name: Lint and type checks
        entry: tools/lint
        language: system
        pass_filenames: false
        files: \.(py|pyi|toml)$
