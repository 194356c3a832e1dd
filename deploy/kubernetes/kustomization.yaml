# A base for your own overlay. See docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - worker.yaml
  - gateway.yaml

# The name of a generated ConfigMap includes a hash of its content, so a change restarts the pods that use it.
configMapGenerator:
  - name: berth-environment
    literals:
      - TEMPORAL_ADDRESS=temporal-frontend:7233
      - TEMPORAL_CONFIG_FILE=/run/secrets/temporal/temporal.toml
  - name: berth-worker
    files:
      - berth.yaml
