# For the Prometheus Operator: scrapes each rank of the jobs that `stoker job k8s` makes, in every namespace.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: stoker
spec:
  namespaceSelector: {any: true}
  selector:
    matchLabels: {stoker/role: train}
  podMetricsEndpoints:
    - honorLabels: true  # Keeps each run's own `job`.
      relabelings:
        - {action: keep, sourceLabels: [__meta_kubernetes_pod_container_port_name], regex: metrics-.*}
