apiVersion: npu-reconciler.dev/v1alpha1
kind: NPUJob
metadata:
  name: chat
  namespace: serving
spec:
  workload: deployment
  pool: a2
  replicas: 4
  chips: 2
  faultScheduling: grace
  image: example.com/chat:1.4
---
# A file can contain ordinary Kubernetes manifests as well as npu-reconciler's kinds.
apiVersion: v1
kind: Service
metadata:
  name: chat
  namespace: serving
spec:
  selector:
    npu-reconciler.dev/job: chat
  ports:
    - port: 80
      targetPort: 1025
