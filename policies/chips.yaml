# A chip that faults three times in a day stays out of use until it has been clean for two.
apiVersion: npu-reconciler.dev/v1alpha1
kind: ChipPolicy
metadata:
  name: chips
spec:
  escalation:
    - times: 3
      window: 1d
  releaseAfter: 2d
