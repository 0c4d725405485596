# The nodes must already be in the cluster. A sync labels them, and never creates or deletes a node.
apiVersion: npu-reconciler.dev/v1alpha1
kind: NodePool
metadata:
  name: a2
spec:
  product: atlas-800i-a2
  nodes: ["npu-[01-03]"]
  labels:
    nodeDEnable: "on"  # makes Volcano also reschedule pods after a fault that NodeD reports
---
apiVersion: npu-reconciler.dev/v1alpha1
kind: NodePool
metadata:
  name: duo
spec:
  product: atlas-300i-duo
  chipsPerNode: 4
  nodes: ["duo-[01-02]"]
---
# The nodes that run Volcano, the Ascend Operator and ClusterD.
apiVersion: npu-reconciler.dev/v1alpha1
kind: NodePool
metadata:
  name: management
spec:
  product: cpu
  management: true
  nodes: [master-01]
