# A pull request from a fork gets no `vars`, so it uses the values after each `||`. Keep those right.
name: Presubmit
on:
  pull_request:
  push:
    branches: [main]
permissions: {}
concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}
env:
  HARNESS_REPOSITORY: ${{ vars.JAXCI_REPOSITORY || '' }}
  HARNESS_COMMIT: ${{ vars.JAXCI_COMMIT || '' }}
jobs:
  gpu:
    name: Tests on GPUs
    runs-on: ${{ vars.JAXCI_GPU_RUNNER || 'linux-gpu' }}
    container: ${{ fromJSON(vars.JAXCI_GPU_CONTAINER || 'null') }} # zizmor: ignore[unpinned-images] The repository's owner names and pins the image.
    timeout-minutes: 120
    permissions:
      contents: read
      pull-requests: read # For the labels that halt a job.
    env:
      JAXCI_ACCELERATOR: cuda
    steps:
      - name: Check that this workflow says where jaxci is
        if: ${{ env.HARNESS_REPOSITORY == '' || env.HARNESS_COMMIT == '' }}
        run: echo "Write jaxci's OWNER/NAME and commit under env in this workflow." >&2 && exit 2
      - id: jaxci
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ env.HARNESS_REPOSITORY }}
          ref: ${{ env.HARNESS_COMMIT }}
          token: ${{ secrets.JAXCI_TOKEN || github.token }} # A private jaxci needs the secret.
          path: jaxci
          persist-credentials: false
      - name: Explain a failure to check jaxci out
        if: ${{ failure() && steps.jaxci.outcome == 'failure' }}
        run: echo "::error::A private jaxci needs the secret JAXCI_TOKEN, which a pull request from a fork does not get."
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          path: project
      - uses: ./jaxci/.github/actions/run # zizmor: ignore[self-repository] This is jaxci's checkout, not this repository.
        with:
          run: jaxci test
          artifact: gpu
          labels-token: ${{ github.token }}
          directory: project
  compile:
    name: Compile for GPUs, without one
    runs-on: ${{ vars.JAXCI_CPU_RUNNER || 'ubuntu-latest' }}
    timeout-minutes: 60
    permissions:
      contents: read
      pull-requests: read # For the labels that halt a job.
    env:
      BASE: ${{ github.event.pull_request.base.sha }}
    steps:
      - name: Check that this workflow says where jaxci is
        if: ${{ env.HARNESS_REPOSITORY == '' || env.HARNESS_COMMIT == '' }}
        run: echo "Write jaxci's OWNER/NAME and commit under env in this workflow." >&2 && exit 2
      - id: jaxci
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ env.HARNESS_REPOSITORY }}
          ref: ${{ env.HARNESS_COMMIT }}
          token: ${{ secrets.JAXCI_TOKEN || github.token }} # A private jaxci needs the secret.
          path: jaxci
          persist-credentials: false
      - name: Explain a failure to check jaxci out
        if: ${{ failure() && steps.jaxci.outcome == 'failure' }}
        run: echo "::error::A private jaxci needs the secret JAXCI_TOKEN, which a pull request from a fork does not get."
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          path: project
          fetch-depth: 0
      - uses: ./jaxci/.github/actions/run # zizmor: ignore[self-repository] This is jaxci's checkout, not this repository.
        with:
          run: jaxci compile --for=l4,h100:8 --base="$BASE" ci/compile_programs.py
          artifact: compile
          labels-token: ${{ github.token }}
          directory: project
