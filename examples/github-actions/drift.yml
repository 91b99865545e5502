# Fails every night on which production differs from the stack file, and shows how in the job summary.
#
# Secrets: RUNPOD_API_KEY, AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY.
# Variables: RPCTL_SOURCE (git+https://HOST/OWNER/REPO@COMMIT), AWS_REGION, and AWS_ENDPOINT_URL unless on AWS.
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
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install rpctl
        env:
          RPCTL_SOURCE: ${{ vars.RPCTL_SOURCE }}
        run: pip install "runpod-iac[s3] @ ${RPCTL_SOURCE}"
      - name: Compare production with the stack
        env:
          RUNPOD_API_KEY: ${{ secrets.RUNPOD_API_KEY }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
          AWS_REGION: ${{ vars.AWS_REGION }}
          AWS_ENDPOINT_URL: ${{ vars.AWS_ENDPOINT_URL }}
        # Exit 2 means that there are changes, and 1 that the check itself failed.
        run: |
          tag=$(rpctl output tag --stage prod)
          exec rpctl plan --stage prod --var "tag=${tag}" --detailed-exitcode --markdown >> "$GITHUB_STEP_SUMMARY"
