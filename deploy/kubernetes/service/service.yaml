apiVersion: v1
kind: Service
metadata:
  name: ferricl
spec:
  ipFamilyPolicy: PreferDualStack
  selector:
    app.kubernetes.io/name: ferricl
  ports:
    - name: compute
      port: 7070
      targetPort: compute
  # A program that connects again must find the devices that it was told of.
  sessionAffinity: ClientIP
