# Without `image`, a component runs the image that the vendor's package builds on the node, such as noded:v7.3.0.
apiVersion: npu-reconciler.dev/v1alpha1
kind: DevicePlugin
metadata:
  name: device-plugin
spec:
  version: v7.3.0  # renders one DaemonSet for each chip type in the NodePools
  flags:
    volcanoType: true
    listWatchPeriod: 5
---
apiVersion: npu-reconciler.dev/v1alpha1
kind: AscendOperator
metadata:
  name: ascend-operator
spec:
  version: v7.3.0
  flags:
    enableGangScheduling: true
---
apiVersion: npu-reconciler.dev/v1alpha1
kind: ClusterD
metadata:
  name: clusterd
spec:
  version: v7.3.0
---
apiVersion: npu-reconciler.dev/v1alpha1
kind: NodeD
metadata:
  name: noded
spec:
  version: v7.3.0
  flags:
    monitorPeriod: 60
