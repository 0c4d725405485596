# Reports on each pull request what merging it would do.
#
# Set the repository variable NPU_RECONCILER to what `pip install` takes for npu-reconciler: a git URL, or a wheel's.
# With the secret KUBECONFIG_DATA the plan is made against the cluster, and otherwise against the base branch.
# A dry run needs the rights of a write, so give that secret only if all who can push here may change the cluster.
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
          # A fork gets no secrets and cannot comment, so its report is only in the job's summary.
          if [ "$FROM_FORK" != true ]; then options+=(--comment); fi
          if [ -n "$KUBECONFIG_DATA" ]; then
            printf '%s' "$KUBECONFIG_DATA" > "$RUNNER_TEMP/kubeconfig"
            options+=(--kubeconfig "$RUNNER_TEMP/kubeconfig")
          else
            options+=(--base HEAD^1)
          fi
          reconciler plan "${options[@]}" >> "$GITHUB_STEP_SUMMARY" || [ $? -eq 1 ]  # 1 means that there are changes
