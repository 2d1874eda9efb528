apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ferricl
spec:
  template:
    spec:
      containers:
        - name: daemon
          # Both IPv4 and IPv6, or whichever the pod has.
          args: [serve, --listen, "[::]:7070"]
          ports:
            - name: compute
              containerPort: 7070
          # One address must suit every daemon, so they share a certificate and tokens.
          volumeMounts:
            - name: tls
              mountPath: /var/lib/ferricl/tls
              readOnly: true
            - name: tokens
              mountPath: /var/lib/ferricl/tokens
              readOnly: true
      volumes:
        - name: tls
          secret:
            secretName: ferricl-tls
            defaultMode: 0o440
        - name: tokens
          secret:
            secretName: ferricl-tokens
            defaultMode: 0o440
