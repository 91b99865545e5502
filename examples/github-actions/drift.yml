# Fails every night on which production has been changed outside rpctl, and shows how in the job summary.
# It needs none of the stack's secrets and variables, and a key that can only read will do.
#
# Secret: RUNPOD_API_KEY.
# Variable: RPCTL_SOURCE (git+https://HOST/OWNER/REPO@COMMIT).
name: Drift

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

# Not the apply's group: a run that joins a group cancels the one waiting in it.
concurrency:
  group: rpctl-drift
  cancel-in-progress: true

jobs:
  drift:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      # rpctl reaches the state with the credentials that this leaves.
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install rpctl
        env:
          RPCTL_SOURCE: ${{ vars.RPCTL_SOURCE }}
        run: pip install "runpod-iac @ ${RPCTL_SOURCE}"
      - name: Compare production with its last apply
        env:
          RUNPOD_API_KEY: ${{ secrets.RUNPOD_API_KEY }}
        # Exit 2 means drift or a missing resource, and 1 that the check itself failed.
        run: |
          code=0
          rpctl status --stage prod --detailed-exitcode > "${RUNNER_TEMP}/status.txt" || code=$?
          sed 's/^/    /' "${RUNNER_TEMP}/status.txt" | tee -a "$GITHUB_STEP_SUMMARY"
          exit "$code"
