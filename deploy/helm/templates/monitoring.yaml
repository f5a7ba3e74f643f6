{{- if .Values.monitoring.enabled }}
{{- $labels := include "asr.labels" (list . "server") }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "asr.name" . }}
  labels: {{ merge (fromYaml $labels) .Values.monitoring.labels | toJson }}
spec:
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  podMetricsEndpoints:
    - { port: metrics, interval: 15s }
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "asr.name" . }}
  labels: {{ merge (fromYaml $labels) .Values.monitoring.labels | toJson }}
spec:
  {{- /* Each release's rules see its own replicas alone. The Operator names a PodMonitor's job NAMESPACE/NAME. */}}
  {{- .Files.Get "files/alerts.yaml" | replace `job="nemotron-asr"` (printf `job="%s/%s"` .Release.Namespace (include "asr.name" .)) | nindent 2 }}
{{- end }}
