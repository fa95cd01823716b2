apiVersion: v1
kind: Namespace
metadata:
  name: gpuledger
  labels:
    pod-security.kubernetes.io/enforce: restricted
