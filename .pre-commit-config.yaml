# `pre-commit install` lints before each commit, and runs all of CI before each push.
minimum_pre_commit_version: "3.2.0"
default_install_hook_types: [pre-commit, pre-push]
repos:
  - repo: local
    hooks:
      - id: lint
        name: make lint
        entry: make lint
        language: system
        pass_filenames: false
        always_run: true
        stages: [pre-commit]
      - id: ci
        name: .ci/run
        entry: .ci/run
        language: system
        pass_filenames: false
        always_run: true
        stages: [pre-push]
