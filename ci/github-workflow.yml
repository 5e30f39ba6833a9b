# Sweeps a kernel library on several architectures, in shards, retesting only what changed since main.
# Copy this to .github/workflows/muster.yml, and change the lines marked FILL IN.
# A sweep runs the kernels' code: do not let strangers' pull requests reach your own runners unreviewed.
name: Muster

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: muster-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

env:
  MUSTER_URL: https://example.com/muster.git@main # FILL IN: Muster's repository, at a tag or a commit.
  KERNELS: kernels # FILL IN: the folder that holds the pack and its binaries, once they are built.
  PACK: kernels/pack.yaml # FILL IN
  KNOWN: kernels/known.yaml # Known failures, if this file exists.

jobs:
  # One build serves every shard, so that all of them test the same bytes.
  build:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - name: Build the kernels
        run: make -C "$KERNELS" # FILL IN
      - uses: actions/upload-artifact@v4
        with:
          name: kernels
          path: ${{ env.KERNELS }}
          if-no-files-found: error
          overwrite: true
      - name: Find main's last runs and manifest
        uses: actions/cache/restore@v4
        with:
          path: baseline
          key: muster-${{ github.run_id }}
          restore-keys: muster-
      - name: Leave a baseline even if main has none yet
        run: mkdir -p baseline && touch baseline/present
      - uses: actions/upload-artifact@v4
        with:
          name: baseline
          path: baseline
          overwrite: true

  sweep:
    needs: build
    runs-on: [self-hosted, "gpu-${{ matrix.target }}"] # FILL IN: your runners' labels.
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        # FILL IN: the targets, and Muster's extra for each.
        target: [sm_80, sm_90, gfx942]
        shard: [1/4, 2/4, 3/4, 4/4]
        include:
          - { target: sm_80, extra: cuda }
          - { target: sm_90, extra: cuda }
          - { target: gfx942, extra: hip }
    env:
      TARGET: ${{ matrix.target }}
      SHARD: ${{ matrix.shard }}
      EXTRA: ${{ matrix.extra }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install Muster
        run: |
          python -m venv "$RUNNER_TEMP/muster"
          "$RUNNER_TEMP/muster/bin/pip" install "kernel-muster[$EXTRA] @ git+$MUSTER_URL"
          echo "$RUNNER_TEMP/muster/bin" >>"$GITHUB_PATH"
      - uses: actions/download-artifact@v5
        with:
          name: kernels
          path: ${{ env.KERNELS }}
      - uses: actions/download-artifact@v5
        with:
          name: baseline
          path: baseline
      - name: Sweep
        run: |
          options=(--pack "$PACK" --target "$TARGET" --shard "$SHARD" --run "shards/$TARGET/${SHARD%/*}")
          if [ -f "$KNOWN" ]; then options+=(--known "$KNOWN"); fi
          if [ -d "baseline/$TARGET" ]; then options+=(--since "baseline/$TARGET"); fi
          # Status 5 means that no case ran. One shard may be empty; the merge fails if all are.
          muster sweep "${options[@]}" || [ $? = 5 ]
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ strategy.job-index }}
          path: shards
          overwrite: true

  # Make this the required check. It runs, and fails, even if an earlier job did not.
  report:
    needs: sweep
    if: ${{ always() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install Muster
        run: pip install "kernel-muster @ git+$MUSTER_URL"
      - uses: actions/download-artifact@v5
        with:
          name: kernels
          path: ${{ env.KERNELS }}
      - uses: actions/download-artifact@v5
        with:
          name: baseline
          path: baseline
      - uses: actions/download-artifact@v5
        with:
          pattern: shard-*
          merge-multiple: true
          path: shards
      - name: Merge each target's shards
        env:
          SWEEPS: ${{ needs.sweep.result }}
        run: |
          status=0
          [ "$SWEEPS" = success ] || status=1
          for folder in shards/*; do
            muster merge "$folder"/* --run "runs/${folder#shards/}" || status=1
          done
          exit "$status"
      - name: Compare the manifest with main's
        if: ${{ !cancelled() }}
        # Add --check to `muster diff` to fail when a signature loses its last instance.
        run: |
          mkdir -p runs
          muster list --pack "$PACK" --format json >runs/manifest.json
          if [ -f baseline/manifest.json ]; then
            muster diff baseline/manifest.json runs/manifest.json --format markdown >>"$GITHUB_STEP_SUMMARY"
          fi
      - name: Summarise
        if: ${{ !cancelled() }}
        run: |
          shopt -s nullglob
          for run in runs/*/; do
            target=$(basename "$run")
            muster report "$run" -o "reports/$target.html"
            muster report "$run" -o "reports/$target.xml"
            {
              printf '\n# %s\n\n' "$target"
              muster report "$run" --format markdown
              if [ -d "baseline/$target" ]; then muster diff "baseline/$target" "$run" --format markdown; fi
            } >>"$GITHUB_STEP_SUMMARY"
          done
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: reports
          path: reports
          overwrite: true
      - name: Make these runs the baseline
        if: ${{ !cancelled() && github.event_name == 'push' }}
        run: rm -rf baseline && mv runs baseline
      - uses: actions/cache/save@v4
        if: ${{ !cancelled() && github.event_name == 'push' }}
        with:
          path: baseline
          key: muster-${{ github.run_id }}-${{ github.run_attempt }}
