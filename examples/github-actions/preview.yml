# Gives each pull request a stage of its own, and destroys it when the pull request closes.
# The image must already be pushed, tagged with the pull request's head commit.
# GitHub runs nothing for a pull request with merge conflicts, even on close: `rpctl state stages` finds what is left.
#
# Secret: RUNPOD_API_KEY.
# Variable: RPCTL_SOURCE (git+https://HOST/OWNER/REPO@COMMIT).
name: Preview

on:
  pull_request:
    types: [opened, reopened, synchronize, closed]

permissions:
  contents: write # The state is pushed to refs/rpctl/. No branch is touched.

# One group for both, so that the destroy waits for an apply that is under way.
concurrency:
  group: rpctl-pr-${{ github.event.pull_request.number }}
  cancel-in-progress: false

jobs:
  preview:
    # Forks and Dependabot get no secrets.
    if: >-
      github.event.pull_request.head.repo.full_name == github.repository
      && github.event.pull_request.user.login != 'dependabot[bot]'
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      STAGE: pr-${{ github.event.pull_request.number }}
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
        if: github.event.action != 'closed'
        env:
          RUNPOD_API_KEY: ${{ secrets.RUNPOD_API_KEY }}
          TAG: ${{ github.event.pull_request.head.sha }}
        # With `exec`, a cancellation signals rpctl and not the shell, so it starts to roll back.
        # A preview follows its pull request, also after a force-push that drops a deployed commit.
        run: exec rpctl apply --stage "$STAGE" --var "tag=${TAG}" --allow-older --yes
      - name: Show the URL
        if: github.event.action != 'closed'
        run: exec rpctl output url --stage "$STAGE" >> "$GITHUB_STEP_SUMMARY"
      - name: Destroy
        if: github.event.action == 'closed'
        env:
          RUNPOD_API_KEY: ${{ secrets.RUNPOD_API_KEY }}
        # A preview's data goes with it, so nothing is kept back as protected.
        run: exec rpctl destroy --stage "$STAGE" --allow-delete '*' --yes
