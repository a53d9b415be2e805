{{- if include "stockade.mostWorkers" . }}
{{- $name := include "stockade.name" . }}
{{- $workers := .Values.workers }}
{{- $grace := add $workers.drainSeconds $workers.moveSeconds -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "stockade.workerMetadata" (list . "-worker") | nindent 2 }}
spec:
  {{- if not $workers.autoscaling.enabled }}
  replicas: {{ $workers.count }}
  {{- end }}
  progressDeadlineSeconds: {{ add $grace 600 }}
  # One at a time drains to the others, and its successor takes its node.
  strategy:
    rollingUpdate: { maxSurge: 0, maxUnavailable: 1 }
  selector:
    matchLabels: {{- include "stockade.workerLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "stockade.workerLabels" . | nindent 8 }}
      annotations: {{ merge (dict "checksum/config" (toJson $workers.host | sha256sum)) $workers.podAnnotations | toJson }}
    spec:
      serviceAccountName: {{ $name }}-worker
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ $grace }}
      {{- include "stockade.placement" (list . $workers) | nindent 6 }}
      # Two on one node, even of different releases, would give their sandboxes the same user ids.
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              namespaceSelector: {}
              labelSelector:
                matchLabels: { app.kubernetes.io/name: stockade, app.kubernetes.io/component: worker }
      containers:
        - name: worker
          {{- include "stockade.image" . | nindent 10 }}
          args:
            - worker
            - --join={{ $name }}-workers.{{ .Release.Namespace }}.svc:{{ .Values.workerService.port }}
            - --ca=/etc/stockade/config/ca.crt
            - --config=/etc/stockade/config/worker.yaml
            - --pod-token=/etc/stockade/identity/token
            - --data-dir=/var/lib/stockade-worker
            - --probe-port=7375
            - --drain-timeout={{ int $workers.drainSeconds }}s
            {{- if .Values.volumes.enabled }}
            - --volumes-dir=/volumes
            {{- end }}
          ports:
            - { name: probes, containerPort: 7375 }
          # An image that deploy/Dockerfile made builds the base image first.
          startupProbe:
            httpGet: { path: /live, port: probes }
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 1800
          # A restart loses its sandboxes, so one that is only busy gets two minutes.
          livenessProbe:
            httpGet: { path: /live, port: probes }
            timeoutSeconds: 10
            failureThreshold: 12
          readinessProbe:
            httpGet: { path: /ready, port: probes }
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{ toJson $workers.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          # It makes namespaces, mounts and control groups. The pod is no boundary; those are.
          securityContext: { privileged: true }
          volumeMounts:
            - { name: config, mountPath: /etc/stockade/config, readOnly: true }
            - { name: identity, mountPath: /etc/stockade/identity, readOnly: true }
            - { name: disk, mountPath: /var/lib/stockade, subPath: lib }
            - { name: disk, mountPath: /var/lib/stockade-worker, subPath: data }
            {{- if .Values.volumes.enabled }}
            - { name: volumes, mountPath: /volumes }
            {{- end }}
      volumes:
        - name: config
          configMap: { name: {{ $name }}-worker }
        - name: identity
          projected:
            sources:
              - serviceAccountToken: { path: token, audience: stockade-worker, expirationSeconds: 600 }
        - {{ set (deepCopy ($workers.disk | default (dict "emptyDir" dict))) "name" "disk" | toJson }}
        {{- if .Values.volumes.enabled }}
        - name: volumes
          persistentVolumeClaim: { claimName: {{ .Values.volumes.existingClaim | default (printf "%s-volumes" $name) | quote }} }
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "stockade.workerMetadata" (list . "-worker") | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "stockade.workerLabels" . | nindent 6 }}
{{- end }}
