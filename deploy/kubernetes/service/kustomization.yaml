# The base, and a Service for pods on nodes with no device. Run make-credentials first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ferricl
resources:
  - ../base
  - service.yaml
patches:
  - path: listen.yaml
secretGenerator:
  - name: ferricl-tls
    files:
      - credentials/tls/certificate.pem
      - credentials/tls/key.pem
  - name: ferricl-tokens
    files:
      - credentials/tokens/pods.json
