{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "stockade.metadata" (list . "") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "stockade.replicaLabels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 7373 }]
      {{- with .Values.networkPolicy.apiFrom }}
      from: {{ toJson . }}
      {{- end }}
    - ports: [{ port: 7374 }]
      {{- if and (eq .Values.workerService.type "ClusterIP") (not .Values.workerService.url) }}
      from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: {{ include "stockade.workerNamespace" . | quote }} }
      {{- end }}
    - ports: [{ port: 7374 }, { port: 7375 }]
      from:
        - podSelector:
            matchLabels: {{- include "stockade.replicaLabels" . | nindent 14 }}
{{- if include "stockade.mostWorkers" . }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "stockade.workerMetadata" (list . "-worker") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "stockade.workerLabels" . | nindent 6 }}
  # Nothing may come in. A node's own probes always can.
  policyTypes: [Ingress, Egress]
  egress:
    - ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
    - ports: [{ port: 7374 }]
      to:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: {{ quote .Release.Namespace }} }
          podSelector:
            matchLabels: {{- include "stockade.replicaLabels" . | nindent 14 }}
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
        - ipBlock: { cidr: "2000::/3" }
    {{- range .Values.networkPolicy.workerEgress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
{{- end }}
