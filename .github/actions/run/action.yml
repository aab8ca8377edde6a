name: Run with jaxci
description: Runs a command with jaxci on PATH, halts for a connection if asked, and uploads the results.
inputs:
  run:
    description: A shell command, such as `jaxci test`.
    required: true
  directory:
    description: The repository to run it in.
    default: .
  artifact:
    description: The name under which test-artifacts is uploaded, also after a failure. Empty for none.
    default: ""
  labels-token:
    description: A token that can read the pull request's present labels. The command does not get it.
    default: ""
outputs:
  verdict:
    description: passed, failed, or another verdict of jaxci's.
    value: ${{ steps.run.outputs.verdict }}
  results:
    description: The directory of the results.
    value: ${{ steps.run.outputs.results }}
runs:
  using: composite
  steps:
    - id: run
      shell: bash
      working-directory: ${{ inputs.directory }}
      env:
        COMMAND: ${{ inputs.run }}
        JAXCI_LABELS_TOKEN: ${{ inputs.labels-token }}
      run: |
        bin="$(mktemp -d)"
        ln -s "$GITHUB_ACTION_PATH/../../../tools/jaxci" "$bin/jaxci"
        PATH="$bin:$PATH" exec jaxci halt -- bash -eo pipefail -c "$COMMAND"
    - if: ${{ always() && inputs.artifact != '' }}
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: ${{ inputs.artifact }}
        path: ${{ inputs.directory == '.' && 'test-artifacts' || format('{0}/test-artifacts', inputs.directory) }}
        if-no-files-found: ignore
        overwrite: true
