# The nodes must have joined the cluster already. A sync labels them; it never creates or deletes one.
apiVersion: npu-reconciler.dev/v1alpha1
kind: NodePool
metadata:
  name: a2
spec:
  product: atlas-800i-a2
  nodes: ["npu-[01-03]"]
  labels:
    nodeDEnable: "on"  # Volcano then reschedules for NodeD's faults too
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
# Where Volcano, the Operator and ClusterD run.
apiVersion: npu-reconciler.dev/v1alpha1
kind: NodePool
metadata:
  name: management
spec:
  product: cpu
  management: true
  nodes: [master-01]
