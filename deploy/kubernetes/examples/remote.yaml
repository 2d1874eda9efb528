# A pod on any node, which uses the Service. The image needs ferricl's client.
apiVersion: v1
kind: Pod
metadata:
  name: opencl-remote
spec:
  restartPolicy: Never
  containers:
    - name: program
      image: localhost/ferricl-client
      imagePullPolicy: IfNotPresent
      command: [clinfo, --list]
      env:
        - name: FERRICL_SERVERS
          valueFrom:
            secretKeyRef:
              name: ferricl
              key: address
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
        seccompProfile:
          type: RuntimeDefault
