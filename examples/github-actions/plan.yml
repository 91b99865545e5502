# Shows what merging a pull request would do to production, in the job summary and in one comment.
#
# Secret: RUNPOD_API_KEY.
# Variable: RPCTL_SOURCE (git+https://HOST/OWNER/REPO@COMMIT).
name: Plan

on:
  pull_request:

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: rpctl-plan-${{ github.event.pull_request.number }}
  cancel-in-progress: true # A plan takes no lock and writes nothing.

jobs:
  plan:
    # Forks and Dependabot get no secrets.
    if: >-
      github.event.pull_request.head.repo.full_name == github.repository
      && github.event.pull_request.user.login != 'dependabot[bot]'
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
      - name: Plan
        env:
          RUNPOD_API_KEY: ${{ secrets.RUNPOD_API_KEY }}
          TAG: ${{ github.event.pull_request.head.sha }}
        run: exec rpctl plan --stage prod --var "tag=${TAG}" --markdown > "${RUNNER_TEMP}/plan.md"
      - name: Publish the plan
        # Also after a failure, so that an earlier plan is not left to pass for this commit's.
        if: ${{ !cancelled() }}
        shell: bash
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.number }}
          MARKER: <!-- rpctl plan -->
        run: |
          plan="${RUNNER_TEMP}/plan.md"
          if [ ! -s "$plan" ]; then
            echo "The plan failed: ${GITHUB_SERVER_URL}/${GITHUB_REPOSITORY}/actions/runs/${GITHUB_RUN_ID}" > "$plan"
          fi
          cat "$plan" >> "$GITHUB_STEP_SUMMARY"

          comment="${RUNNER_TEMP}/comment.md"
          { printf '%s\n\n' "$MARKER"; cat "$plan"; } > "$comment"
          issues="repos/${GITHUB_REPOSITORY}/issues"
          ours='.[] | select(.user.login == "github-actions[bot]" and (.body | startswith(env.MARKER))) | .id'
          id=$(gh api --paginate "${issues}/${PULL_REQUEST}/comments" --jq "$ours" | tail -n 1)
          if [ -n "$id" ]; then
            gh api --silent --method PATCH "${issues}/comments/${id}" --field "body=@${comment}"
          else
            gh api --silent --method POST "${issues}/${PULL_REQUEST}/comments" --field "body=@${comment}"
          fi
