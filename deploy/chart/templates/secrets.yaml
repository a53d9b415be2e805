{{- /*
Where Helm cannot read the cluster it would make new ones each time, and a new master key opens nothing that the old
one sealed. So they are immutable, and such an upgrade is refused.
*/}}
{{- if not .Values.keys.secretName }}
{{- $keys := (lookup "v1" "Secret" .Release.Namespace (include "stockade.keysSecret" .)).data }}
{{- if not $keys }}
{{- $admin := printf "e2b_%s" (randBytes 32 | sha256sum | trunc 40) }}
{{- $keys = dict "master-key" (randBytes 32 | b64enc) "admin-key" (b64enc $admin) }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "stockade.metadata" (list . "-keys") | nindent 2 }}
  annotations: { helm.sh/resource-policy: keep }
immutable: true
data: {{ toJson $keys }}
{{- end }}

{{- $ca := (lookup "v1" "Secret" .Release.Namespace (include "stockade.caSecret" .)).data | default dict }}
{{- if not .Values.ca.secretName }}
{{- if not $ca }}
{{- $made := genCAWithKey "Stockade cluster CA" 3650 (genPrivateKey "ecdsa") }}
{{- $ca = dict "tls.crt" (b64enc $made.Cert) "tls.key" (b64enc $made.Key) }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "stockade.metadata" (list . "-ca") | nindent 2 }}
  annotations: { helm.sh/resource-policy: keep }
type: kubernetes.io/tls
immutable: true
data: {{ toJson $ca }}
{{- end }}

{{- if include "stockade.mostWorkers" . }}
{{- $certificate := and .Values.ca.secretName .Values.ca.certificate | default (get $ca "tls.crt" | b64dec) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "stockade.workerMetadata" (list . "-worker") | nindent 2 }}
data:
  ca.crt: {{ required "The Secret that ca.secretName names cannot be read. Create it first, or set ca.certificate." $certificate | quote }}
  worker.yaml: {{ toJson (dict "host" .Values.workers.host) | quote }}
{{- end }}
