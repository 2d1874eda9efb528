apiVersion: v1
kind: Namespace
metadata:
  name: ferricl
  labels:
    # Any device plugin needs a hostPath volume. The pods that use the devices can be `restricted`.
    pod-security.kubernetes.io/enforce: privileged
