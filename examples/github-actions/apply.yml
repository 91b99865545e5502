# Deploys staging on every merge, and then promotes it to production. The image must already be pushed,
# tagged with the commit: add the job that builds it, and name that job in the `needs` of `staging`.
#
# Secret: RUNPOD_API_KEY.
# Variable: RPCTL_SOURCE (git+https://HOST/OWNER/REPO@COMMIT).
name: Apply

on:
  push:
    branches: [main]

permissions:
  contents: write # The state is pushed to refs/rpctl/. No branch is touched.

# One release at a time, so that staging does not move on while production waits for it.
concurrency:
  group: rpctl-release
  cancel-in-progress: false

jobs:
  staging:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    environment: staging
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
      - name: Apply
        env:
          RUNPOD_API_KEY: ${{ secrets.RUNPOD_API_KEY }}
          TAG: ${{ github.sha }}
        # With `exec`, a cancellation signals rpctl and not the shell, so it starts to roll back.
        run: exec rpctl apply --stage staging --var "tag=${TAG}" --yes

  production:
    needs: staging
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    environment: production # Give it required reviewers, and each release waits for an approval.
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
      - name: Promote
        env:
          RUNPOD_API_KEY: ${{ secrets.RUNPOD_API_KEY }}
        # With `exec`, a cancellation signals rpctl and not the shell, so it starts to roll back.
        run: exec rpctl apply --stage prod --vars-from staging --fail-on-drift --yes
