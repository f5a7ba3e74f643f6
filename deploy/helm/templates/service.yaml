{{- $labels := include "asr.labels" (list . (ternary "balancer" "server" .Values.balancer.enabled)) }}
# The address for clients.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "asr.name" . }}
  labels: {{- $labels | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- $labels | nindent 4 }}
  ports:
    {{- if and .Values.balancer.enabled .Values.balancer.tlsSecret }}
    - { name: https, port: 8000 }
    - { name: tls-grpc, port: 8001 }
    {{- else }}
    - { name: http, port: 8000 }
    - { name: grpc, port: 8001, appProtocol: kubernetes.io/h2c }
    {{- end }}
