# One ledger behind TLS. It needs the secrets gpuledger-admin and gpuledger-tls: see docs/operations.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: gpuledger
resources: [namespace.yaml, service.yaml, statefulset.yaml]
images:
  # Where you pushed the image of ops/deploy/Dockerfile.
  - name: gpuledger
    newName: registry.example.com/gpuledger
    newTag: 0.1.0
