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
  gpu:
    name: Tests on GPUs
    runs-on: ${{ vars.JAXCI_GPU_RUNNER || 'linux-gpu' }}
    container: ${{ fromJSON(vars.JAXCI_GPU_CONTAINER || 'null') }}
    timeout-minutes: 120
    permissions:
      contents: read
      pull-requests: read # For the labels that halt a job.
    env:
      JAXCI_ACCELERATOR: cuda
    steps:
      - name: Check that the repository says where jaxci is
        if: ${{ vars.JAXCI_REPOSITORY == '' || vars.JAXCI_COMMIT == '' }}
        run: echo "Set the variables JAXCI_REPOSITORY (owner/name) and JAXCI_COMMIT." >&2 && exit 2
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ vars.JAXCI_REPOSITORY }}
          ref: ${{ vars.JAXCI_COMMIT }}
          path: jaxci
          persist-credentials: false
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          path: project
      - uses: ./jaxci/.github/actions/run
        with:
          run: jaxci test
          artifact: gpu
          labels-token: ${{ github.token }}
          directory: project
