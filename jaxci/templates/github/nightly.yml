name: Nightly
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
    inputs:
      option:
        description: Accept tonight's regressions, or start again with no baseline
        type: choice
        default: none
        options: [none, --accept, --first-night]
      halt-for-connection:
        description: Halt for `jaxci connect`
        type: choice
        default: "no"
        options: ["no", always, on-error]
permissions: {}
# Never cancelled: each night starts from the one before.
concurrency:
  group: ${{ github.workflow }}
env:
  HARNESS_REPOSITORY: ${{ vars.JAXCI_REPOSITORY || '' }}
  HARNESS_COMMIT: ${{ vars.JAXCI_COMMIT || '' }}
jobs:
  night:
    name: Night
    runs-on: ${{ vars.JAXCI_GPU_RUNNER || 'linux-gpu' }}
    container: ${{ fromJSON(vars.JAXCI_GPU_CONTAINER || 'null') }} # zizmor: ignore[unpinned-images] The repository's owner names and pins the image.
    timeout-minutes: 360
    permissions:
      contents: read
      actions: read # For the last night's artifact.
    steps:
      - name: Check that this workflow says where jaxci is
        if: ${{ env.HARNESS_REPOSITORY == '' || env.HARNESS_COMMIT == '' }}
        run: echo "Write jaxci's OWNER/NAME and commit under env in this workflow." >&2 && exit 2
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ env.HARNESS_REPOSITORY }}
          ref: ${{ env.HARNESS_COMMIT }}
          token: ${{ secrets.JAXCI_TOKEN || github.token }} # A private jaxci needs the secret.
          path: jaxci
          persist-credentials: false
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          path: project
          fetch-depth: 0
      - id: night
        uses: ./jaxci/.github/actions/run # zizmor: ignore[self-repository] This is jaxci's checkout, not this repository.
        env:
          GITHUB_TOKEN: ${{ github.token }}
          JAXCI_ACCELERATOR: cuda
          OPTION: ${{ inputs.option != 'none' && inputs.option || '' }}
        with:
          run: JAXCI_NIGHTLY_STATE="$RUNNER_TEMP/nights" jaxci nightly --from-github $OPTION
          directory: project
      - if: ${{ always() && steps.night.outputs.results != '' }}
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: jaxci-nightly
          path: ${{ steps.night.outputs.results }}
          if-no-files-found: error
          overwrite: true
