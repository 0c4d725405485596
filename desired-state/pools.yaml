# The nodes must have joined the cluster already. A sync labels them; it never creates or deletes one.
apiVersion: npu-reconciler.dev/v1alpha1
kind: NodePool
metadata:
  name: a2
spec:
  product: atlas-800i-a2
  nodes: ["npu-[01-03]"]
