# Runs the task file gpu-tests.yaml on every push to main, with no stored key. Save it in .github/workflows/.
# An admin first runs:
#   skyless trust create gpu-tests --source github --repo-id N --ref main
name: GPU tests

on:
  push:
    branches: [main]
  workflow_dispatch:

# A newer push cancels this run, and with it the job.
concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  gpu-tests:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    permissions:
      contents: read
      id-token: write
    env:
      # Change these two: what `skyless api info` shows, and a commit in your copy of Skyless, which is not on PyPI.
      SKYLESS_ENDPOINT: https://skyless.example.com
      SKYLESS_PACKAGE: git+https://git.example.com/skyless.git@COMMIT
      # No other CI job may share it. In a matrix, add strategy.job-index.
      JOB_NAME: gpu-tests-${{ github.run_id }}-${{ github.run_attempt }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install Skyless
        run: pip install "$SKYLESS_PACKAGE"
      - name: Run the job
        # The runner signals only the step's shell, so `exec` puts Skyless in its place.
        run: exec skyless jobs launch -y --cancel-on-exit -n "$JOB_NAME" gpu-tests.yaml
      - name: Cancel the job, in case that step was killed
        if: cancelled()
        run: skyless jobs cancel -y -n "$JOB_NAME"
