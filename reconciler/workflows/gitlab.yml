# Comments on each merge request with the changes that merging it would make. It uses these CI/CD variables:
#
#   NPU_RECONCILER          The git URL or wheel URL that pip installs npu-reconciler from.
#   RECONCILER_FORGE_TOKEN  A project access token with the scope `api`. Without it, the report is only in the log.
#   KUBECONFIG              A variable of type File. Without it, the plan compares with the base branch.
#
# A dry run needs write permissions, so set KUBECONFIG only if everyone who can push here may change the cluster.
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
      reconciler plan "$@" || [ $? -eq 1 ]  # exit code 1 means changes
