name: Build XLA with CUDA
on:
  workflow_dispatch:
    inputs:
      commit:
        description: The commit, branch or tag of XLA. Empty for the pin.
        default: ""
      target:
        description: What to build and test
        default: //xla/backends/gpu/tests:gpu_atomic_test
      halt-for-connection:
        description: Halt for `jaxci connect`
        type: choice
        default: "no"
        options: ["no", always, on-error]
permissions: {}
concurrency:
  group: ${{ github.workflow }}-${{ inputs.commit }}-${{ inputs.target }}
jobs:
  build:
    name: Build and test
    runs-on: ${{ vars.JAXCI_GPU_RUNNER || 'linux-gpu' }}
    container: ${{ fromJSON(vars.JAXCI_GPU_CONTAINER || 'null') }} # zizmor: ignore[unpinned-images] The repository's owner names and pins the image.
    timeout-minutes: 360
    permissions:
      contents: read
    env:
      JAXCI_ACCELERATOR: cuda
      JAXCI_XLA_COMMIT: ${{ inputs.commit }}
      TARGET: ${{ inputs.target }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/run # zizmor: ignore[self-repository] actionlint and older runners reject `$/`.
        with:
          run: ci/build_xla.sh --test "$TARGET"
          artifact: xla
