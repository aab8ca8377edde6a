# Every tool comes from this repository's lock files. Run them with tools/lint.
repos:
  - repo: local
    hooks:
      - id: ruff
        name: ruff check
        entry: tools/dev ruff check --output-format=concise
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: tools/dev ruff format --check
        language: system
        types: [python]
      - id: mypy
        name: mypy
        entry: tools/dev mypy
        language: system
        types: [python]
        pass_filenames: false
      - id: import-linter
        name: import-linter
        entry: tools/dev lint-imports --no-cache
        language: system
        types: [python]
        pass_filenames: false
      - id: site
        name: the docs' site and its links
        entry: tools/dev mkdocs build # With --quiet, strict mode would count no warning.
        language: system
        files: '\.md$|^mkdocs'
        pass_filenames: false
      - id: shellcheck
        name: shellcheck
        entry: tools/dev shellcheck
        language: system
        files: '(\.sh|\.env|^\.ci/run|^tools/(bazel|dev|jaxci|lint|test))$'
      - id: buildifier
        name: buildifier
        # Bazel 7 has these rules built in, and the stand-in repositories only pass them on.
        entry: >-
          bash -c '"$(tools/jaxci toolchain buildifier)/bin/buildifier" -mode=diff -lint=warn
          -diff_command="diff -u" -warnings=$(printf -- "-native-%s," py cc-binary cc-common
          cc-import cc-info cc-library cc-test cc-toolchain cc-toolchain-suite sh-test)-load "$@"' --
        language: system
        files: '(BUILD|WORKSPACE|\.bzl)$'
      - id: workflows
        name: actionlint and zizmor
        entry: >-
          tools/dev bash -c 'PATH="$(tools/jaxci toolchain linters)/bin:$PATH" &&
          actionlint .github/workflows/*.yml jaxci/templates/github/*.yml &&
          zizmor --offline --quiet .github jaxci/templates/github/*.yml'
        language: system
        files: '^(\.github|jaxci/templates/github|tools/locks)/'
        pass_filenames: false
