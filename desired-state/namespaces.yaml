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
# MindCluster needs the next two namespaces, and its components do not create them.
apiVersion: v1
kind: Namespace
metadata:
  name: mindx-dl
---
apiVersion: v1
kind: Namespace
metadata:
  name: cluster-system
