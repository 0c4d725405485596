# Reports on each merge request what merging it would do. It takes these CI/CD variables:
#
#   NPU_RECONCILER          What `pip install` takes for npu-reconciler: a git URL, or a wheel's.
#   RECONCILER_FORGE_TOKEN  A project access token with the scope `api`. Without it, the report is only in the log.
#   KUBECONFIG              Of the type File. Without it, the plan is made against the base branch.
#
# A dry run needs the rights of a write, so give KUBECONFIG only if all who can push here may change the cluster.
plan:
  image: python:3.11
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  interruptible: true
  variables:
    GIT_DEPTH: "0"
  before_script:
    - pip install "${NPU_RECONCILER:?set this CI/CD variable}"
  script:
    - |
      set --
      if [ -n "$RECONCILER_FORGE_TOKEN" ]; then set -- --comment; fi
      if [ -z "$KUBECONFIG" ] || [ "$CI_MERGE_REQUEST_SOURCE_PROJECT_ID" != "$CI_MERGE_REQUEST_PROJECT_ID" ]; then
        set -- "$@" --base "${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}"
      fi
      reconciler plan "$@" || [ $? -eq 1 ]  # 1 means that there are changes
