# Comments on each pull request with the changes that merging it would make.
#
# Set the repository variable NPU_RECONCILER to the git URL or wheel URL that pip installs npu-reconciler from.
# If the secret KUBECONFIG_DATA is set, the plan compares with the cluster. Otherwise it compares with the base branch.
# A dry run needs write permissions, so set that secret only if everyone who can push here may change the cluster.
name: plan
on: pull_request
permissions:
  contents: read
  pull-requests: write
  statuses: write
concurrency:
  group: plan-${{ github.event.pull_request.number }}
  cancel-in-progress: true
jobs:
  plan:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0, persist-credentials: false}
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - name: Install
        env:
          NPU_RECONCILER: ${{ vars.NPU_RECONCILER }}
        run: pip install "${NPU_RECONCILER:?set this repository variable}"
      - name: Plan
        env:
          GITHUB_TOKEN: ${{ github.token }}
          KUBECONFIG_DATA: ${{ secrets.KUBECONFIG_DATA }}
          FROM_FORK: ${{ github.event.pull_request.head.repo.full_name != github.repository }}
        run: |
          options=(--output markdown)
          # A pull request from a fork gets no secrets and cannot comment, so its report is only in the job's summary.
          if [ "$FROM_FORK" != true ]; then options+=(--comment); fi
          if [ -n "$KUBECONFIG_DATA" ]; then
            printf '%s' "$KUBECONFIG_DATA" > "$RUNNER_TEMP/kubeconfig"
            options+=(--kubeconfig "$RUNNER_TEMP/kubeconfig")
          else
            options+=(--base HEAD^1)
          fi
          reconciler plan "${options[@]}" >> "$GITHUB_STEP_SUMMARY" || [ $? -eq 1 ]  # exit code 1 means changes
