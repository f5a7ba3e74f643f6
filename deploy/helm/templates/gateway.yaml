{{- /* `helm upgrade --reuse-values` of an earlier release has no gateway among its values. */}}
{{- if (.Values.gateway).enabled }}
{{- $gateway := .Values.gateway }}
{{- $name := print (include "asr.name" .) "-gateway" }}
{{- $labels := include "asr.labels" (list . "gateway") }}
{{- $balancerTls := and .Values.balancer.enabled .Values.balancer.tlsSecret }}
{{- $scheme := ternary "https" "http" (not (empty $gateway.tlsSecret)) }}
{{- if not (or $gateway.apiKeySecret $gateway.allowUnauthenticated) }}
{{- fail "anyone in the cluster could use the gateway; set gateway.apiKeySecret, or gateway.allowUnauthenticated" }}
{{- end }}
{{- if and $balancerTls (not $gateway.balancerSecret) }}
{{- fail "the balancer has TLS, so gateway.balancerSecret must name a secret with its ca.crt" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ $gateway.replicas }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "asr.pod" (list . 1000) | nindent 6 }}
      nodeSelector: {{ toJson $gateway.nodeSelector }}
      tolerations: {{ toJson $gateway.tolerations }}
      containers:
        - name: gateway
          image: {{ quote .Values.image }}
          command:
            - nemotron-asr
            - gateway
            - --host=0.0.0.0
            - --url={{ include "asr.name" . }}:8001
            - {{ print "--prefix=" (default "" .Values.prefix) | quote }}
            - --drain-seconds={{ int .Values.drainSeconds }}
            {{- if not $gateway.apiKeySecret }}
            - --allow-unauthenticated
            {{- end }}
            {{- if $gateway.tlsSecret }}
            - --listen-cert=/tls/tls.crt
            - --listen-key=/tls/tls.key
            {{- end }}
            {{- if $balancerTls }}
            - --ca-cert=/balancer/ca.crt
            {{- if .Values.balancer.verifyClients }}
            - --client-cert=/balancer/tls.crt
            - --client-key=/balancer/tls.key
            {{- end }}
            {{- end }}
            {{- range $gateway.flags }}
            - {{ quote . }}
            {{- end }}
          {{- with $gateway.apiKeySecret }}
          env:
            - name: NEMOTRON_GATEWAY_API_KEY
              valueFrom: { secretKeyRef: { name: {{ quote . }}, key: api-key } }
          {{- end }}
          ports:
            - { name: web, containerPort: 8080 }
            - { name: riva, containerPort: 50051 }
          resources: {{ toJson $gateway.resources }}
          readinessProbe:
            httpGet: { path: /v1/health/ready, port: web, scheme: {{ upper $scheme }} }
            timeoutSeconds: 10
          # Not the same check: a restart of the gateway would not bring the server back.
          livenessProbe:
            httpGet: { path: /v1/health/live, port: web, scheme: {{ upper $scheme }} }
            timeoutSeconds: 10
            periodSeconds: 30
          {{- include "asr.container" . | nindent 10 }}
          volumeMounts:
            {{- if $gateway.tlsSecret }}
            - { name: tls, mountPath: /tls }
            {{- end }}
            {{- if $balancerTls }}
            - { name: balancer, mountPath: /balancer }
            {{- end }}
      volumes:
        {{- with $gateway.tlsSecret }}
        - { name: tls, secret: { secretName: {{ quote . }} } }
        {{- end }}
        {{- if $balancerTls }}
        - { name: balancer, secret: { secretName: {{ quote $gateway.balancerSecret }} } }
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
  annotations: {{ toJson $gateway.service.annotations }}
spec:
  type: {{ $gateway.service.type }}
  selector: {{- $labels | nindent 4 }}
  ports:
    - { name: {{ $scheme }}, port: 8080 }
    {{- if $gateway.tlsSecret }}
    - { name: tls-riva, port: 50051 }
    {{- else }}
    - { name: grpc, port: 50051, appProtocol: kubernetes.io/h2c }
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
{{- if .Values.monitoring.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  labels: {{ merge (fromYaml $labels) .Values.monitoring.labels | toJson }}
spec:
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  podMetricsEndpoints:
    - port: web
      interval: 15s
      scheme: {{ $scheme }}
      {{- with $gateway.tlsSecret }}
      # Pods are scraped by address, so the name to verify is given. The key must not go to an unverified one.
      tlsConfig:
        serverName: {{ $name }}
        ca: { secret: { name: {{ quote . }}, key: ca.crt } }
      {{- end }}
      {{- with $gateway.apiKeySecret }}
      authorization: { credentials: { name: {{ quote . }}, key: api-key } }
      {{- end }}
{{- end }}
{{- end }}
