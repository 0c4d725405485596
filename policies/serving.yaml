# This policy covers every NPU pod in the namespace, including pods that other tools deploy.
apiVersion: npu-reconciler.dev/v1alpha1
kind: FaultPolicy
metadata:
  name: serving
spec:
  namespaces: [serving]
  mode: grace
  gracePeriod: 5m
