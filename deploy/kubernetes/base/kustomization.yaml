# A daemon and a device plugin on each node that has the label ferricl.io/serve=true. No port is opened.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ferricl
resources:
  - namespace.yaml
  - daemonset.yaml
configMapGenerator:
  - name: ferricl
    files:
      - config.toml
images:
  # Name your own registry here, or in an overlay.
  - name: ferricl-daemon
    newName: localhost/ferricl-daemon
    newTag: latest
