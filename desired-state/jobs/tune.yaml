# A distributed acjob: a Master and a Worker that start together and share a RankTable.
apiVersion: npu-reconciler.dev/v1alpha1
kind: NPUJob
metadata:
  name: tune
  namespace: training
  annotations:
    npu-reconciler.dev/recreate: enabled  # allows a sync to delete and recreate the job after an edit
spec:
  workload: acjob
  framework: pytorch
  pool: a2
  replicas: 2
  chips: 2
  rankTable: configMap
  faultScheduling: grace
  retries: 5
  image: example.com/tune:0.9
