# A vcjob whose replicas stand alone: a bad chip restarts only the one that holds it.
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
