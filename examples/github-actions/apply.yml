# Deploys production on every merge. The image must already be pushed, tagged with the commit:
# add the job that builds it, and name that job in `needs`.
#
# Secrets: RUNPOD_API_KEY, AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY.
# Variables: RPCTL_SOURCE (git+https://HOST/OWNER/REPO@COMMIT), AWS_REGION, and AWS_ENDPOINT_URL unless on AWS.
name: Apply

on:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: rpctl-prod
  cancel-in-progress: false

jobs:
  apply:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    environment: production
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
      - name: Apply
        env:
          RUNPOD_API_KEY: ${{ secrets.RUNPOD_API_KEY }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
          AWS_REGION: ${{ vars.AWS_REGION }}
          AWS_ENDPOINT_URL: ${{ vars.AWS_ENDPOINT_URL }}
          TAG: ${{ github.sha }}
        # With `exec`, a cancellation signals rpctl and not the shell, so it starts to roll back.
        run: exec rpctl apply --stage prod --var "tag=${TAG}" --yes --lock-timeout 20m
