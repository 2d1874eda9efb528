apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ferricl
  labels:
    app.kubernetes.io/name: ferricl
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: ferricl
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ferricl
      annotations:
        kubectl.kubernetes.io/default-container: daemon
    spec:
      nodeSelector:
        ferricl.io/serve: "true"
      priorityClassName: system-node-critical
      automountServiceAccountToken: false
      # The kubelet's variables for a Service named ferricl would start with FERRICL_ too.
      enableServiceLinks: false
      # Longer than the daemon's drain_timeout.
      terminationGracePeriodSeconds: 45
      securityContext:
        fsGroup: 7070
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        # The kubelet makes a hostPath directory for root.
        - name: own-directory
          image: ferricl-daemon
          imagePullPolicy: IfNotPresent
          command: [chown, "7070:7070", /var/lib/ferricl-node]
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [CHOWN]
          volumeMounts:
            - name: runtime
              mountPath: /var/lib/ferricl-node
      containers:
        - name: daemon
          image: ferricl-daemon
          imagePullPolicy: IfNotPresent
          args: [serve]
          env:
            - name: FERRICL_RUNTIME_DIR
              value: /var/lib/ferricl-node
          # Kernels run here, so this is where their processor time and memory are counted.
          resources:
            requests:
              cpu: 250m
              memory: 512Mi
          securityContext:
            runAsNonRoot: true
            runAsUser: 7070
            runAsGroup: 7070
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          startupProbe:
            exec:
              command: [ferricl, health]
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 60
          # A daemon that is drained leaves the Service, but is not restarted.
          readinessProbe:
            exec:
              command: [ferricl, health, --ready]
            periodSeconds: 10
            timeoutSeconds: 10
          livenessProbe:
            exec:
              command: [ferricl, health]
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 4
          volumeMounts:
            - name: runtime
              mountPath: /var/lib/ferricl-node
            - name: state
              mountPath: /var/lib/ferricl
            - name: config
              mountPath: /etc/ferricl
              readOnly: true
        - name: device-plugin
          image: ferricl-daemon
          imagePullPolicy: IfNotPresent
          args: [device-plugin, --runtime-dir, /var/lib/ferricl-node]
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
          # The kubelet's directory is root's, and the runtime directory is the daemon's.
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [DAC_OVERRIDE]
          volumeMounts:
            - name: runtime
              mountPath: /var/lib/ferricl-node
            - name: device-plugins
              mountPath: /var/lib/kubelet/device-plugins
      volumes:
        # Pods mount the library from here, so it cannot be in /run, which is often noexec.
        - name: runtime
          hostPath:
            path: /var/lib/ferricl-node
            type: DirectoryOrCreate
        - name: device-plugins
          hostPath:
            path: /var/lib/kubelet/device-plugins
            type: Directory
        - name: state
          emptyDir: {}
        - name: config
          configMap:
            name: ferricl
