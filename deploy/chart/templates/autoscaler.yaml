{{- with .Values.workers.autoscaling }}
{{- if .enabled -}}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "stockade.workerMetadata" (list $ "-worker") | nindent 2 }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: {{ include "stockade.name" $ }}-worker }
  minReplicas: {{ .min }}
  maxReplicas: {{ .max }}
  metrics:
    {{- range $resource, $percent := dict "memory" .memoryPercent "cpu" .cpuPercent }}
    - type: Resource
      resource:
        name: {{ $resource }}
        target: { type: Utilization, averageUtilization: {{ $percent }} }
    {{- end }}
  behavior:
    # Each one that goes is a drain, which the others must have room for.
    scaleDown:
      stabilizationWindowSeconds: 900
      policies:
        - { type: Pods, value: 1, periodSeconds: 600 }
{{- end }}
{{- end }}
