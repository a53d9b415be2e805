{{- $most := include "stockade.mostWorkers" . }}
{{- $makesClaim := and .Values.volumes.enabled (not .Values.volumes.existingClaim) }}
{{- if and $most .Values.workers.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ include "stockade.workerNamespace" . | quote }}
  labels:
    {{- include "stockade.labels" . | nindent 4 }}
    {{- range list "enforce" "warn" "audit" }}
    pod-security.kubernetes.io/{{ . }}: privileged
    {{- end }}
  # Deleting it would delete any claim in it, and so every volume.
  annotations: { helm.sh/resource-policy: keep }
{{- end }}
{{- if and $most .Values.workers.quota.enabled }}
{{- /* A pod that is draining still counts, while its successor waits for the node. */}}
{{- $hard := dict "pods" (mul 2 $most | toString) "services" "0" }}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "stockade.workerMetadata" (list . "-worker") | nindent 2 }}
spec:
  hard: {{ mergeOverwrite $hard .Values.workers.quota.hard | toJson }}
{{- end }}
{{- if and $most $makesClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "stockade.workerMetadata" (list . "-volumes") | nindent 2 }}
  annotations: { helm.sh/resource-policy: keep }
spec:
  accessModes: [ReadWriteMany]
  {{- with .Values.volumes.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: { storage: {{ .Values.volumes.size }} }
{{- end }}
