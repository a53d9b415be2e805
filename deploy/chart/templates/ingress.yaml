{{- if .Values.ingress.enabled }}
{{- $hosts := list (required "Set ingress.host to the API's name." .Values.ingress.host) }}
{{- with .Values.previewDomain }}{{ $hosts = append $hosts (printf "*.%s" (first (splitList ":" .))) }}{{ end -}}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "stockade.metadata" (list . "") | nindent 2 }}
  annotations: {{ toJson .Values.ingress.annotations }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecretName }}
  tls:
    - { secretName: {{ quote . }}, hosts: {{ toJson $hosts }} }
  {{- end }}
  rules:
    {{- range $hosts }}
    - host: {{ quote . }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: { name: {{ include "stockade.name" $ }}, port: { name: api } }
    {{- end }}
{{- end }}
