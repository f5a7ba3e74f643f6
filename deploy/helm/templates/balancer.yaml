{{- if and .Values.balancer.verifyClients (not (and .Values.balancer.enabled .Values.balancer.tlsSecret)) }}
{{- fail "balancer.verifyClients needs the balancer, and balancer.tlsSecret" }}
{{- end }}
{{- if .Values.balancer.enabled }}
{{- $name := print (include "asr.name" .) "-balancer" }}
{{- $labels := include "asr.labels" (list . "balancer") }}
{{- $config := tpl (.Files.Get "files/nginx.conf") . }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
data:
  nginx.conf: |
    {{- $config | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ .Values.balancer.replicas }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations:
        checksum/config: {{ sha256sum $config | quote }}
    spec:
      {{- include "asr.pod" (list . 101) | nindent 6 }}
      containers:
        # The image's stop signal is SIGQUIT, on which nginx lets open calls finish.
        - name: nginx
          image: {{ quote .Values.balancer.image }}
          command: [nginx, -c, /config/nginx.conf, -g, "daemon off;"]
          ports:
            - { name: http, containerPort: 8000 }
            - { name: grpc, containerPort: 8001 }
          resources: {{ toJson .Values.balancer.resources }}
          readinessProbe:
            tcpSocket: { port: grpc }
          {{- include "asr.container" . | nindent 10 }}
          volumeMounts:
            - { name: config, mountPath: /config }
            {{- if .Values.balancer.tlsSecret }}
            - { name: tls, mountPath: /tls }
            {{- end }}
      volumes:
        - { name: config, configMap: { name: {{ $name }} } }
        {{- with .Values.balancer.tlsSecret }}
        - { name: tls, secret: { secretName: {{ quote . }} } }
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- $labels | nindent 6 }}
{{- end }}
