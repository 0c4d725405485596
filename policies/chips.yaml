# A chip that has three faults in one day is isolated until it has had no fault for two days.
apiVersion: npu-reconciler.dev/v1alpha1
kind: ChipPolicy
metadata:
  name: chips
spec:
  escalation:
    - times: 3
      window: 1d
  releaseAfter: 2d
