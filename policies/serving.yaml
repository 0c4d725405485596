# Covers every NPU pod in the namespace, whoever deploys it.
apiVersion: npu-reconciler.dev/v1alpha1
kind: FaultPolicy
metadata:
  name: serving
spec:
  namespaces: [serving]
  mode: grace
  gracePeriod: 5m
