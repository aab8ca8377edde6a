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
jobs:
  checks:
    name: Lint and tests
    runs-on: ${{ vars.JAXCI_CPU_RUNNER || 'ubuntu-latest' }}
    container: ${{ fromJSON(vars.JAXCI_CPU_CONTAINER || 'null') }} # zizmor: ignore[unpinned-images] The repository's owner names and pins the image.
    timeout-minutes: 45
    permissions:
      contents: read
      pull-requests: read # For the labels that halt a job.
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/run # zizmor: ignore[self-repository] actionlint and older runners reject `$/`.
        with:
          run: .ci/run
          artifact: checks
          labels-token: ${{ github.token }}
  gpu:
    name: Bazel tests on GPUs
    runs-on: ${{ vars.JAXCI_GPU_RUNNER || 'linux-gpu' }}
    container: ${{ fromJSON(vars.JAXCI_GPU_CONTAINER || 'null') }} # zizmor: ignore[unpinned-images] The repository's owner names and pins the image.
    timeout-minutes: 60
    permissions:
      contents: read
      pull-requests: read # For the labels that halt a job.
    env:
      JAXCI_ACCELERATOR: cuda
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/run # zizmor: ignore[self-repository] actionlint and older runners reject `$/`.
        with:
          run: ci/run_bazel_test_gpu.sh
          artifact: gpu
          labels-token: ${{ github.token }}
  released-jax:
    name: Tests against released JAX
    runs-on: ${{ vars.JAXCI_GPU_RUNNER || 'linux-gpu' }}
    container: ${{ fromJSON(vars.JAXCI_GPU_CONTAINER || 'null') }} # zizmor: ignore[unpinned-images] The repository's owner names and pins the image.
    timeout-minutes: 60
    permissions:
      contents: read
      pull-requests: read # For the labels that halt a job.
    env:
      JAXCI_ACCELERATOR: cuda
      JAXCI_JAX_VERSION: latest
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/run # zizmor: ignore[self-repository] actionlint and older runners reject `$/`.
        with:
          run: ci/run_pytest_gpu.sh
          artifact: released-jax
          labels-token: ${{ github.token }}
