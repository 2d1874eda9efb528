# A pod with a share of its node's CPU device. The image needs an OpenCL loader, and nothing of ferricl.
apiVersion: v1
kind: Pod
metadata:
  name: opencl-local
spec:
  restartPolicy: Never
  containers:
    - name: program
      image: localhost/ferricl-client
      imagePullPolicy: IfNotPresent
      command: [clinfo, --list]
      resources:
        limits:
          ferricl.io/cpu: 1
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
        seccompProfile:
          type: RuntimeDefault
