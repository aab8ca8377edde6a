name: Wheels
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
    inputs:
      type:
        description: The kind of version
        type: choice
        default: default
        options: [default, nightly, release]
      halt-for-connection:
        description: Halt for `jaxci connect`
        type: choice
        default: "no"
        options: ["no", always, on-error]
permissions: {}
concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
jobs:
  build:
    name: Build and check
    runs-on: ${{ vars.JAXCI_GPU_RUNNER || 'linux-gpu' }}
    container: ${{ fromJSON(vars.JAXCI_GPU_CONTAINER || 'null') }} # zizmor: ignore[unpinned-images] The repository's owner names and pins the image.
    timeout-minutes: 90
    permissions:
      contents: read
    env:
      JAXCI_ACCELERATOR: cuda
      JAXCI_ARTIFACT_TYPE: ${{ inputs.type || 'release' }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/run # zizmor: ignore[self-repository] actionlint and older runners reject `$/`.
        with:
          run: ci/build_artifacts.sh --python-version all --reproduce
          artifact: wheel-logs
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: wheels
          path: dist
          if-no-files-found: error
