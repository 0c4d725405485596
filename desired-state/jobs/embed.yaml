# This job sets no faultScheduling, so policies/serving.yaml decides how its pods are moved after a fault.
apiVersion: npu-reconciler.dev/v1alpha1
kind: NPUJob
metadata:
  name: embed
  namespace: serving
spec:
  workload: deployment
  pool: a2
  replicas: 3
  chips: 1
  template:
    spec:
      containers:
        - name: embed
          image: example.com/embed:2.0
          args: ["--port", "8080"]
          readinessProbe:
            httpGet: {path: /health, port: 8080}
