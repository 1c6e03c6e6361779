# Two servers: one writes the tables, and the other takes over when its heartbeat stops.
# Set `image` to your build of deploy/Dockerfile. The pods listen beyond loopback, so the configuration
# must hold tokens. Keep its memory budget under the limit below. Variables such as AWS_ACCESS_KEY_ID
# can go in a second Secret, docweir-env.
#
#   kubectl create secret generic docweir-config --from-file=docweir.toml
#   kubectl apply -f sync.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: docweir
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: docweir, app.kubernetes.io/component: serve}
  template:
    metadata:
      labels: {app.kubernetes.io/name: docweir, app.kubernetes.io/component: serve}
    spec:
      # On SIGTERM docweir finishes its current step.
      terminationGracePeriodSeconds: 90
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: docweir, app.kubernetes.io/component: serve}
      automountServiceAccountToken: false
      # Service links would add variables named DOCWEIR_*, the prefix of docweir's own settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: docweir
          image: docweir:0.1.0
          args: [serve, --config, /etc/docweir/docweir.toml, --standby]
          ports:
            - {name: http, containerPort: 7700}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          env:
            - {name: DOCWEIR_HTTP__LISTEN, value: "0.0.0.0:7700"}
          envFrom:
            - secretRef: {name: docweir-env, optional: true}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/docweir, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          secret: {secretName: docweir-config, defaultMode: 0440}
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: docweir
spec:
  selector: {app.kubernetes.io/name: docweir, app.kubernetes.io/component: serve}
  ports:
    - {name: http, port: 7700, targetPort: http}
