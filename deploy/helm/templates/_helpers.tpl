{{/* Short enough for a suffix, and for the hash that a StatefulSet adds in a label of 63 characters. */}}
{{- define "asr.name" -}}
{{- .Release.Name | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{/* Takes the root and a component. */}}
{{- define "asr.labels" -}}
app.kubernetes.io/name: {{ (first .).Chart.Name }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "asr.probe" -}}
exec:
  command: {{ list "nemotron-asr" "probe" (print "--modes=" .Values.modes) (print "--prefix=" (default "" .Values.prefix)) | toJson }}
timeoutSeconds: 30
{{- end }}

{{/* Takes the root and a user id. */}}
{{- define "asr.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson (first .).Values.imagePullSecrets }}
terminationGracePeriodSeconds: {{ add (first .).Values.deregisterSeconds (first .).Values.drainSeconds 30 }}
securityContext:
  runAsNonRoot: true
  runAsUser: {{ last . }}
  runAsGroup: {{ last . }}
  fsGroup: {{ last . }}
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
{{- end }}

{{- define "asr.container" -}}
securityContext:
  allowPrivilegeEscalation: false
  capabilities: { drop: [ALL] }
lifecycle:
  preStop:
    exec:
      command: [sleep, {{ int .Values.deregisterSeconds | quote }}]
{{- end }}
