# A vcjob with independent replicas: a faulty chip restarts only the replica that uses it.
apiVersion: npu-reconciler.dev/v1alpha1
kind: NPUJob
metadata:
  name: score
  namespace: training
spec:
  workload: vcjob
  pool: duo
  replicas: 2
  chips: 2
  faultScheduling: grace
  image: example.com/score:3.1
