name: Benchmark comment
on:
  issue_comment: # zizmor: ignore[dangerous-triggers] It needs write access, and the code runs in a job that cannot write.
    types: [created]
permissions: {}
concurrency:
  # Other comments get a group of their own, so that they cancel no run that is waiting.
  group: benchmark-${{ startsWith(github.event.comment.body, '/run-benchmark') && github.event.issue.number || github.run_id }}-${{ github.actor }}
jobs:
  request:
    name: Check the request
    if: ${{ github.event.issue.pull_request && startsWith(github.event.comment.body, '/run-benchmark') }}
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
      pull-requests: read # For its commits.
    outputs:
      run: ${{ steps.request.outputs.run }}
      base: ${{ steps.request.outputs.base }}
      head: ${{ steps.request.outputs.head }}
      filter: ${{ steps.request.outputs.filter }}
      refusal: ${{ steps.request.outputs.refusal }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - id: request
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: ./tools/jaxci github request
  # Only this job and the next run the pull request's code. They have no secret, and their tokens only read.
  measure:
    name: Measure
    needs: request
    if: ${{ needs.request.outputs.run == 'true' }}
    runs-on: ${{ vars.JAXCI_GPU_RUNNER || 'linux-gpu' }}
    container: ${{ fromJSON(vars.JAXCI_GPU_CONTAINER || 'null') }} # zizmor: ignore[unpinned-images] The repository's owner names and pins the image.
    timeout-minutes: 90
    permissions:
      contents: read
    env:
      JAXCI_ACCELERATOR: cuda
      BASE: ${{ needs.request.outputs.base }}
      HEAD: ${{ needs.request.outputs.head }}
      FILTER: ${{ needs.request.outputs.filter }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          ref: ${{ needs.request.outputs.head }}
          path: candidate
          fetch-depth: 0
      - uses: ./.github/actions/run # zizmor: ignore[self-repository] actionlint and older runners reject `$/`.
        with:
          run: jaxci bench ab --base="$BASE" --head="$HEAD" --filter="$FILTER"
          directory: candidate
          artifact: benchmarks
  compile:
    name: Compile for GPUs
    needs: request
    if: ${{ needs.request.outputs.run == 'true' }}
    runs-on: ${{ vars.JAXCI_CPU_RUNNER || 'ubuntu-latest' }}
    timeout-minutes: 60
    permissions:
      contents: read
    env:
      BASE: ${{ needs.request.outputs.base }}
      HEAD: ${{ needs.request.outputs.head }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          ref: ${{ needs.request.outputs.head }}
          path: candidate
          fetch-depth: 0
      - uses: ./.github/actions/run # zizmor: ignore[self-repository] actionlint and older runners reject `$/`.
        with:
          run: jaxci compile --for=l4,h100:8 --base="$BASE" --head="$HEAD" //tests/compile:kernels //tests/compile:sharded
          directory: candidate
          artifact: compile
  comment:
    name: Post the result
    needs: [request, measure, compile]
    if: ${{ always() && (needs.request.outputs.run == 'true' || needs.request.outputs.refusal != '') }}
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
      pull-requests: write # For the comment.
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      # Outside the checkout, since nothing in it can be trusted.
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        continue-on-error: true
        with:
          name: benchmarks
          path: ${{ runner.temp }}/results
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        continue-on-error: true
        with:
          name: compile
          path: ${{ runner.temp }}/compiled
      - env:
          GITHUB_TOKEN: ${{ github.token }}
          BASE: ${{ needs.request.outputs.base }}
          HEAD: ${{ needs.request.outputs.head }}
          REFUSAL: ${{ needs.request.outputs.refusal }}
          RESULT: ${{ needs.measure.result }}
          COMPILED: ${{ needs.compile.result }}
        run: >-
          ./tools/jaxci github comment --base="$BASE" --head="$HEAD" --refusal="$REFUSAL"
          --job-result="$RESULT" --results-dir="$RUNNER_TEMP/results/benchmarks"
          --compile-job-result="$COMPILED" --compile-results="$RUNNER_TEMP/compiled/compile"
