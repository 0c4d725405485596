apiVersion: v1
kind: Namespace
metadata:
  name: serving
---
apiVersion: v1
kind: Namespace
metadata:
  name: training
---
# MindCluster needs these two, and none of its components makes them.
apiVersion: v1
kind: Namespace
metadata:
  name: mindx-dl
---
apiVersion: v1
kind: Namespace
metadata:
  name: cluster-system
