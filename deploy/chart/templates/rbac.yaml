{{- $name := include "stockade.name" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "stockade.metadata" (list . "") | nindent 2 }}
{{- if include "stockade.mostWorkers" . }}
{{- $role := printf "%s:%s:review-tokens" .Release.Namespace $name }}
---
# It may do nothing. Its token only says which pod a worker is.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "stockade.workerMetadata" (list . "-worker") | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
  labels: {{- include "stockade.labels" . | nindent 4 }}
rules:
  - { apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role }}
  labels: {{- include "stockade.labels" . | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }} }
subjects:
  - { kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }} }
{{- end }}
